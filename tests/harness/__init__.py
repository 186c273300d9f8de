"""What ctest, pytest and the scripts share. Standard library only, from Python 3.9."""
