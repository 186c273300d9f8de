/* What the test programs share. They run unchanged on a GPU and on the simulator. */
#ifndef TEST_H
#define TEST_H

#include <cuda.h>
#include <cuota.h>
#include <cusim.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
/* A slot of a slab, a piece of a shared page, and a driver block of its own. */
#define SMALL (4 * KIB)
#define MEDIUM (512 * KIB)
#define LARGE (8 * MIB)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define EACH(item, array)                                                                          \
    for (__typeof__ (&*(array))(item) = (array); (item) < (array) + COUNT(array); (item)++)
extern const size_t every_size[3];

/* check.c: verdicts and time. */

_Noreturn void fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
_Noreturn void skip(const char *reason);
/* Names the step that a later failure on this thread belongs to. */
void step(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *result_name(CUresult result);
double now_s(void);
void sleep_ms(unsigned ms);
/* splitmix64: the same numbers on every machine. */
uint64_t random_below(uint64_t *state, uint64_t bound);
/* A number from the environment, where cases.txt sets it. */
uint64_t setting(const char *name, uint64_t otherwise);
/* Log-uniform, from 1 up to 2^bits. */
size_t random_size(uint64_t *state, unsigned bits);
/* Runs `body` on `count` threads, each with its index and the caller's context, and joins them. */
void run_threads(unsigned count, void (*body)(unsigned index));

#define FAIL(...) fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s", #condition))
#define COMPARE(a, op, b)                                                                          \
    do {                                                                                           \
        unsigned long long left_ = (a), right_ = (b);                                              \
        if (!(left_ op right_))                                                                    \
            FAIL("%s %s %s: %llu against %llu", #a, #op, #b, left_, right_);                       \
    } while (0)
#define NEAR(a, b, tolerance)                                                                      \
    do {                                                                                           \
        unsigned long long left_ = (a), right_ = (b);                                              \
        if ((left_ > right_ ? left_ - right_ : right_ - left_) > (tolerance))                      \
            FAIL("%s is %llu, not within %s of %llu", #a, left_, #tolerance, right_);              \
    } while (0)
#define EXPECT(wanted, call)                                                                       \
    do {                                                                                           \
        CUresult got_ = (CUresult)(call);                                                          \
        if (got_ != (wanted))                                                                      \
            FAIL("%s gave %s, not %s", #call, result_name(got_), result_name(wanted));             \
    } while (0)
#define OK(call) EXPECT(CUDA_SUCCESS, call)
#define REFUSED(call) EXPECT(CUDA_ERROR_OUT_OF_MEMORY, call)
#define EVENTUALLY(condition)                                                                      \
    for (double deadline_ = now_s() + 30; !(condition); sleep_ms(5))                               \
    CHECK(now_s() < deadline_ && #condition)

/* device.c: the driver. A need that is not met skips the test. */

/* Starts the driver and makes the device's primary context current. */
CUcontext use_device(int ordinal);
void need_driver(int version);
void need_attribute(CUdevice_attribute attribute);
int driver_version(void);
int attribute_of(CUdevice device, CUdevice_attribute attribute);
/* Through the four-argument resolver, which every supported driver has. NULL if absent. */
void *look_up(const char *name, int version, cuuint64_t flags);
/* Takes the place of the current context, so that cuCtxSetCurrent(NULL) still leaves none. */
CUcontext create_context(int ordinal);
CUstream create_stream(void);
CUdeviceptr alloc(size_t size);
size_t free_bytes(void);
size_t total_bytes(void);
/* Allocates blocks of `size` until refused, and returns how many. free_filling frees them all. */
size_t fill_up(size_t size);
void free_filling(void);
void write_words(CUdeviceptr block, size_t size, uint32_t value);
bool holds_words(CUdeviceptr block, size_t size, uint32_t value);
CUmemAllocationProp physical_on(int ordinal);
/* Maps the whole handle at a new address, readable and writable from the device. */
CUdeviceptr map_handle(CUmemGenericAllocationHandle handle, size_t size, int ordinal);
void unmap(CUdeviceptr address, size_t size);
/* A pool that keeps up to `threshold` bytes when they are freed. */
CUmemoryPool create_pool(int ordinal, uint64_t threshold);
/* Runs the graph to its end, then destroys it. */
CUresult launch_once(CUgraph graph, CUstream stream);

/* kernels.c: crates/sim/kernels.ptx. */

/* Loads the kernels for the current device; again after its context has been replaced. */
void load_kernels(void);
/* Loads them as a module that also holds `size` bytes of globals. */
CUresult load_heavy_module(CUmodule *module, size_t size);
CUresult launch(const char *kernel, CUstream stream, void **arguments);
void launch_fill(CUdeviceptr block, size_t size, uint32_t value, CUstream stream);
void launch_spin_ms(uint32_t ms, CUstream stream);
/* A kernel that runs until end_spin is called on the flag that this returns. */
volatile uint32_t *begin_spin(CUstream stream);
void end_spin(volatile uint32_t *flag);

/* observe.c: the shim's and the simulator's own figures. */

/* A function of the simulator or of the shim, or NULL where that is absent. */
#define OPTIONAL(function) ((__typeof__(function) *)dlsym(RTLD_DEFAULT, #function))
bool simulated(void);
bool shimmed(void);
bool pooled(void);
bool movable(void);
bool deferred(void);
cuota_stats_t stats(int ordinal);
/* Where there is a pool, it has this many live bytes. */
#define CHECK_LIVE(ordinal, size) COMPARE(pooled() ? stats(ordinal).live : (size), ==, size)
/* Gives back the shim's cache, if there is a shim, and returns its size. */
uint64_t trim(void);
/* These three need the simulator; the first two count this process alone. */
uint64_t true_used(int ordinal);
uint64_t true_peak(int ordinal);
uint64_t driver_calls(const char *names);
/* On the simulator: true usage has never passed the limit by more than `overshoot`. */
void check_limit_held(int ordinal, size_t overshoot);
/* On the simulator, under the shim: the account equals true usage. */
void check_account(int ordinal);
/* Copies what is printed on standard error from now on. messages counts the shim's lines that
 * contain `text`. */
void record_messages(void);
int messages(const char *text);

/* peer.c: a second process. */

typedef struct {
    pid_t pid;
    int socket;
} peer_t;
typedef enum { WITHOUT_SHIM, WITH_SHIM } preload_t;
/* Runs this program again. There is_peer is true, and the other side is PARENT. */
peer_t start_peer(preload_t preload);
bool is_peer(void);
#define PARENT ((peer_t){.socket = STDIN_FILENO})
void send_bytes(peer_t to, const void *bytes, size_t size);
void receive_bytes(peer_t from, void *bytes, size_t size);
#define SEND(to, value) send_bytes(to, &(value), sizeof(value))
#define RECEIVE(from, value) receive_bytes(from, &(value), sizeof(value))
/* Returns once the other side has called it too. */
void meet(peer_t peer);
/* The process must end with status 0. */
void join_process(pid_t pid);

/* transcript.c: for behaviour that is right when it is the bare driver's. */

/* Adds a line to what this process has observed. It must hold no address. */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));
CUresult note_result(const char *call, CUresult result);
#define NOTE(call) note_result(#call, call)
/* pointers.c: notes the range and every attribute of the address `block + offset`. */
void note_pointer(CUdeviceptr block, size_t offset);
/* On both sides of a comparison: whether the side with the shim has the movable pool. */
bool compares_movable(void);
/* The whole of main: observes here and in a process without the shim, and fails on a difference. */
int same_as_bare(void (*observe)(void));

#endif
