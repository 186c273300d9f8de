"""scripts/gpu-check. Standard library only, from Python 3.9."""
