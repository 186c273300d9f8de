//! A simulated CUDA driver and NVML. `docs/simulator.md` describes what it models.
