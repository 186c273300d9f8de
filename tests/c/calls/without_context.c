/* Before cuInit, with no context and with a dead one, a warm cache changes no answer. */
#include "test.h"

static void try_calls(const char *when) {
    CUdeviceptr block;
    size_t available, total;
    note("%s", when);
    EACH (size, every_size)
        CHECK(NOTE(cuMemAlloc(&block, *size)) != CUDA_SUCCESS);
    NOTE(cuMemAlloc(&block, 0));
    NOTE(cuMemAlloc(&block, 1024 * GIB));
    NOTE(cuMemAllocPitch(&block, &total, MIB, MIB, 4));
    NOTE(cuMemAllocManaged(&block, 3 * GIB, CU_MEM_ATTACH_GLOBAL));
    NOTE(cuMemAllocAsync(&block, 3 * GIB, NULL));
    NOTE(cuMemGetInfo(&available, &total));
    NOTE(cuDeviceTotalMem(&total, 0));
    NOTE(cuDeviceTotalMem(&total, 99));
    NOTE(cuMemFree(0));
}

static void observe(void) {
    try_calls("before cuInit");
    OK(cuInit(0));
    try_calls("before any context");

    CUcontext context = use_device(0);
    CUdeviceptr live[COUNT(every_size)];
    for (size_t i = 0; i < COUNT(live); i++) {
        live[i] = alloc(every_size[i]);
        OK(cuMemFree(alloc(every_size[i])));
    }
    OK(cuCtxSetCurrent(NULL));
    try_calls("with none current");
    EACH (block, live) {
        note_pointer(*block, 0);
        NOTE(cuMemFree(*block));
    }
    OK(cuCtxGetCurrent(&context));
    CHECK(!context);

    use_device(0);
    OK(cuDevicePrimaryCtxReset(0));
    try_calls("after a reset");
}

int main(void) {
    return same_as_bare(observe);
}
