//! `libcuota.so`: the hooks in front of the CUDA driver and NVML, and the C API.
