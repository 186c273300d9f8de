/* Stands for a profiler, which calls the program back from within a driver call. */
#include <cuda.h>
#include <dlfcn.h>

void (*profiler_callback)(void);

static void call_back_once(void) {
    void (*callback)(void) = profiler_callback;
    profiler_callback = NULL;
    if (callback)
        callback();
}

CUresult cuMemsetD8(CUdeviceptr block, unsigned char value, size_t size) {
    __typeof__(cuMemsetD8) *next = dlsym(RTLD_NEXT, "cuMemsetD8_v2");
    call_back_once();
    return next(block, value, size);
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    __typeof__(cuMemGetInfo) *next = dlsym(RTLD_NEXT, "cuMemGetInfo_v2");
    call_back_once();
    return next(free, total);
}
