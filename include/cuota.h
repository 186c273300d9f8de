// The C API of libcuota.so. Generated from src/exports: run `UPDATE_HEADER=1 cargo test --test header`.
//
// Every function may be called from any thread. Those that return int return a CUresult, which is
// CUDA_ERROR_NOT_INITIALIZED before cuInit and in a forked child. A program that should also run without
// cuota finds them with dlsym(RTLD_DEFAULT, name).

#ifndef CUOTA_H
#define CUOTA_H

#include <stddef.h>
#include <stdint.h>

// This process on one device. Sizes are bytes. Later releases only add fields at the end.
typedef struct cuota_stats_t {
  // The smallest limit that applies, and never more than the device.
  uint64_t limit;
  // All that the device holds for the process, cache included.
  uint64_t charged;
  // The most that `charged` has been.
  uint64_t peak;
  // Live pooled blocks, as they were requested.
  uint64_t live;
  // What cuota_trim could give back.
  uint64_t cached;
  // Contexts, code, stacks and arrays.
  uint64_t overhead;
  // Allocations and frees of linear memory that the program has made.
  uint64_t allocations;
  uint64_t frees;
  // The times that memory was taken from the driver, and given back, for those.
  uint64_t driver_allocations;
  uint64_t driver_frees;
  uint64_t refusals;
  // 0 low, 1 moderate, 2 high, 3 extreme, 4 out of memory.
  uint64_t pressure;
  // Copied by relocation, given back by it, and the pauses that took.
  uint64_t moved;
  uint64_t returned;
  uint64_t pauses;
  // Why live memory cannot all move: 0 it can, 1 the pool is not movable, 2 a stream capture,
  // 3 work outlasted the deadline, 4 it is exported or prepared for RDMA, 5 a library that pins memory
  // is in use, 6 an unknown entry point, 7 no room for the copy, 8 unified memory, 9 a driver error.
  uint64_t obstacle;
  // What is on the host.
  uint64_t evicted;
  // 1 while the process is suspended.
  uint64_t suspended;
  // Why the driver's checkpoint was last refused: 0, a code of `obstacle`, 10 the driver has none that
  // cuota can use, 11 managed or host-backed memory, 12 a profiler.
  uint64_t checkpoint_obstacle;
} cuota_stats_t;

// One size class on one device.
typedef struct cuota_class_stats_t {
  // The largest request of the class.
  uint64_t size;
  // Bytes of live blocks, as they were requested.
  uint64_t live;
  // Bytes that stand ready for the class.
  uint64_t cached;
  // Allocations served without the driver, and with it.
  uint64_t hits;
  uint64_t misses;
  // Time since the class last served a call, to within a quarter of a second.
  uint64_t idle_ms;
} cuota_class_stats_t;

// What a cache provider holds on one device, in bytes. Later releases only add fields at the end.
typedef struct cuota_provider_usage_t {
  // What the program is using.
  uint64_t in_use;
  // What is kept for reuse.
  uint64_t cached;
  // The most that `in_use` has been, and the most that the sum of both has been. Leave both 0 if
  // either is unknown.
  uint64_t peak_in_use;
  uint64_t peak_held;
  // The most cache that has lain between blocks in use, where a release cannot reach it.
  uint64_t peak_gaps;
} cuota_provider_usage_t;

// Fills in `usage`, which starts as zeros, and returns 0. Any other result means that there is nothing to say.
typedef int (*cuota_measure_fn)(void *data, int device, struct cuota_provider_usage_t *usage);

// Frees what is cached on the device, and returns 0. Any other result means that it could not.
typedef int (*cuota_release_fn)(void *data, int device);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *cuota_version(void);

// Fills `out` for the device with this CUDA ordinal.
//
// # Safety
// `out` has room for `size` bytes: pass sizeof(cuota_stats_t).
int cuota_stats(int device, struct cuota_stats_t *out, size_t size);

// Fills `out` for one size class. Classes count from 0; past the last, this returns CUDA_ERROR_INVALID_VALUE.
//
// # Safety
// `out` has room for `size` bytes: pass sizeof(cuota_class_stats_t).
int cuota_class_stats(int device, unsigned int index, struct cuota_class_stats_t *out, size_t size);

// Gives the cache of every device back to the driver, that of cache providers included. It waits up to
// four seconds for those, and two for queued work.
//
// # Safety
// `released`, which receives the bytes given back, is valid or NULL.
int cuota_trim(uint64_t *released);

// Trims, and then relocates a movable pool's live blocks so that sparse pages can go back too.
// Returns CUDA_ERROR_NOT_READY if something stood in the way: cuota_stats says what.
//
// # Safety
// `released`, which receives the bytes given back, is valid or NULL.
int cuota_compact(uint64_t *released);

// Moves the process's memory to the host until it next uses the GPU. Returns
// CUDA_ERROR_NOT_SUPPORTED if neither the driver's checkpoint nor a movable pool can do that here,
// CUDA_ERROR_OUT_OF_MEMORY if the host had too little room, or CUDA_ERROR_NOT_READY: cuota_stats says why.
int cuota_suspend(void);

// Brings evicted memory back. If there is no room for all of it, returns CUDA_ERROR_OUT_OF_MEMORY
// with nothing moved and nothing lost.
int cuota_resume(void);

// Registers a cache that the program keeps for itself, so that cuota can show it and ask for it back.
//
// A thread of cuota's calls the two functions, one call at a time, with a context of the device current.
// They may call the driver, where their cuMemFree does not wait, and must not throw. No call begins
// during a stream capture, and a capture waits up to five seconds for a release that is under way.
// With CUOTA_FRAMEWORKS=off they are never called.
//
// # Safety
// The functions and `data` stay valid until cuota_unregister_provider has succeeded. `id`, which
// receives what that call needs, is valid or NULL.
int cuota_register_provider(cuota_measure_fn measure, cuota_release_fn release, void *data, uint64_t *id);

// Measures the provider a last time, and removes it. No call to it begins after this. Returns
// CUDA_ERROR_NOT_READY if one has run for five seconds and has still not returned.
int cuota_unregister_provider(uint64_t id);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* CUOTA_H */
