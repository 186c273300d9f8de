/* Another preloaded library that wraps the allocator. It finds the next one with RTLD_NEXT or,
 * if INTERPOSER_OPENS_DRIVER is set, in the driver's own handle. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdlib.h>

int interposer_calls;
static _Thread_local int depth;

static void *enter(const char *name) {
    if (depth++)
        abort();
    __atomic_add_fetch(&interposer_calls, 1, __ATOMIC_RELAXED);
    void *where = getenv("INTERPOSER_OPENS_DRIVER") ? dlopen("libcuda.so.1", RTLD_NOW) : RTLD_NEXT;
    return dlsym(where, name);
}

static CUresult leave(CUresult result) {
    depth--;
    return result;
}

CUresult cuMemAlloc(CUdeviceptr *block, size_t size) {
    __typeof__(cuMemAlloc) *next = enter("cuMemAlloc_v2");
    return leave(next(block, size));
}

CUresult cuMemFree(CUdeviceptr block) {
    __typeof__(cuMemFree) *next = enter("cuMemFree_v2");
    return leave(next(block));
}
