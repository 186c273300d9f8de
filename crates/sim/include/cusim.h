/* Test controls of the simulated CUDA driver; see docs/simulator.md.
 *
 * The simulated libcuda.so.1 exports these functions and NVIDIA's does not. Find them with dlsym,
 * so that one test binary runs on both:
 *
 *     __typeof__(cusim_used) *used = dlsym(RTLD_DEFAULT, "cusim_used");
 *
 * None needs cuInit or a context, and none is counted, delayed or failed.
 */
#ifndef CUSIM_H
#define CUSIM_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* True usage, in bytes. `device` is a position in CUSIM_DEVICES, which is also NVML's index, or
 * CUSIM_HOST for pinned host memory and host-backed handles. CUSIM_RESERVED is not included. */
#define CUSIM_HOST (-1)

int cusim_device_count(void);
/* The position of the device that this process knows as `ordinal`, or -2 if it sees no such device.
 */
int cusim_physical_device(int ordinal);
/* Over all living processes that share CUSIM_DIR. */
uint64_t cusim_used(int device);
uint64_t cusim_peak(int device);
/* For one living process; pid 0 is the caller. */
uint64_t cusim_process_used(int device, int pid);
uint64_t cusim_process_peak(int device, int pid);
/* Lowers the device's peak, and the caller's own, to what is in use now. */
void cusim_reset_peak(int device);

/* Calls of this process. `names` is a comma-separated list. A name without a suffix ("cuMemAlloc")
 * covers every ABI and per-thread variant, one with a suffix ("cuMemAlloc_v2") that symbol alone,
 * and one that ends in '*' ("cuMem*") every symbol that starts so. NULL is "*". A name that matches
 * nothing aborts the process, so that a typo cannot pass a test. */
uint64_t cusim_calls(const char *names);
void cusim_reset_calls(void);

/* From now, the `nth` call among `names` (1 is the next) and the `count` - 1 after it return
 * `error` and do nothing. A count of 0 means for ever. An error of 0 means CUDA_ERROR_OUT_OF_MEMORY
 * from calls that take memory and CUDA_ERROR_UNKNOWN from the others. Rules add up. */
void cusim_fail(const char *names, uint64_t nth, uint64_t count, int error);
/* Each call among `names` fails with `probability`. A seed gives the same sequence every time. */
void cusim_fail_randomly(const char *names, double probability, uint64_t seed, int error);
/* Drops every failure rule. */
void cusim_fail_clear(void);
/* How many calls the rules have failed since the process began. */
uint64_t cusim_failures(void);

/* Each call among `names` first sleeps this long, holding no lock. 0 removes the delay. */
void cusim_set_latency(const char *names, uint64_t microseconds);
/* While on, cuLaunchKernel returns success at once and is not counted. */
void cusim_set_empty_launch(int on);
/* Kernels, copies and other operations that this process has submitted and that have not finished.
 */
uint64_t cusim_pending(void);

#ifdef __cplusplus
}
#endif

#endif
