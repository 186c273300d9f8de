//! A simulated `libcublas`. Each computation queues an empty kernel on the handle's stream and succeeds. This source
//! is built once for CUDA 12 and once for CUDA 13.

mod compute;
mod handle;
mod lacking;
