/* What the benchmark programs share. Each prints one JSON object. */
#ifndef BENCH_H
#define BENCH_H

#include <cuda.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

#define MUST(condition)                                                                            \
    do {                                                                                           \
        if (__builtin_expect(!(condition), 0)) {                                                   \
            (void)fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition);                  \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#define OK(call) MUST((call) == CUDA_SUCCESS)

static inline double read_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* This thread's processor time, which stands still while other programs run. */
static inline double now_ns(void) {
    return read_ns(CLOCK_THREAD_CPUTIME_ID);
}

static inline double processor_ns(const struct rusage *used) {
    double seconds = (double)(used->ru_utime.tv_sec + used->ru_stime.tv_sec);
    return seconds * 1e9 + (double)(used->ru_utime.tv_usec + used->ru_stime.tv_usec) * 1e3;
}

/* Other work on the machine only ever adds time, so the least of many short rounds is kept. */
static inline void keep_least(double *least, double time) {
    if (*least == 0 || time < *least)
        *least = time;
}

static inline CUcontext start_cuda(void) {
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    return context;
}

#endif
