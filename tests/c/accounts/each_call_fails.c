/* Each driver call behind a scenario fails in turn. The program retries what failed, and true
 * usage and the accounts return to where they were. */
#include "allocators.h"

/* Only one call fails, so the second attempt must work. */
#define RETRY(call) ((call) == CUDA_SUCCESS ? (void)0 : CHECK((call) == CUDA_SUCCESS))

static CUstream stream;

static void pooled_blocks(void) {
    CUdeviceptr blocks[COUNT(every_size)];
    CUipcMemHandle handle;
    size_t available, total;
    for (size_t i = 0; i < COUNT(blocks); i++)
        RETRY(cuMemAlloc(&blocks[i], every_size[i]));
    RETRY(cuMemGetInfo(&available, &total));
    RETRY(cuIpcGetMemHandle(&handle, blocks[2]));
    RETRY(cuMemFreeAsync(blocks[0], stream));
    RETRY(cuMemFree(blocks[1]));
    RETRY(cuMemFree(blocks[2]));
}

static void reclaiming(void) {
    CUdeviceptr block;
    RETRY(cuMemAlloc(&block, 600 * MIB));
    RETRY(cuMemFree(block));
    RETRY(cuMemAlloc(&block, 800 * MIB));
    RETRY(cuMemFree(block));
    if (shimmed())
        OPTIONAL(cuota_trim)(NULL);
}

static void other_allocators(void) {
    CUdeviceptr block;
    CUarray array;
    CUDA_ARRAY_DESCRIPTOR shape = {1024, 1024, CU_AD_FORMAT_FLOAT, 1};
    size_t pitch;
    RETRY(cuMemAllocPitch(&block, &pitch, 4000, 4000, 4));
    RETRY(cuMemFree(block));
    RETRY(cuMemAllocManaged(&block, LARGE, CU_MEM_ATTACH_GLOBAL));
    RETRY(cuMemFree(block));
    RETRY(cuArrayCreate(&array, &shape));
    RETRY(cuArrayDestroy(array));
    RETRY(cuMemAllocAsync(&block, LARGE, stream));
    RETRY(cuMemFreeAsync(block, stream));
}

static void virtual_memory(void) {
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = physical_on(0);
    CUdeviceptr address;
    RETRY(cuMemCreate(&handle, LARGE, &properties, 0));
    RETRY(cuMemAddressReserve(&address, LARGE, 0, 0, 0));
    RETRY(cuMemMap(address, LARGE, 0, handle, 0));
    RETRY(cuMemRelease(handle));
    RETRY(cuMemUnmap(address, LARGE));
    RETRY(cuMemAddressFree(address, LARGE));
}

static void short_lived_context(void) {
    CUcontext context;
    CUdeviceptr block;
    RETRY(cuCtxCreate(&context, NULL, 0, 0));
    RETRY(cuMemAlloc(&block, SMALL));
    RETRY(cuCtxDestroy(context));
}

int main(void) {
    static void (*const scenarios[])(void) = {pooled_blocks, reclaiming, other_allocators,
                                              virtual_memory, short_lived_context};
    CUcontext context = use_device(0), current;
    stream = create_stream();
    uint64_t used = true_used(0);
    size_t room = free_bytes();
    EACH (scenario, scenarios)
        for (uint64_t nth = 1;; nth++) {
            step("scenario %td, call %llu", scenario - scenarios, (unsigned long long)nth);
            uint64_t failures = OPTIONAL(cusim_failures)();
            OPTIONAL(cusim_fail)("cu*", nth, 1, 0);
            (*scenario)();
            OPTIONAL(cusim_fail_clear)();
            OK(cuCtxGetCurrent(&current));
            CHECK(current == context);
            drop_caches(0);
            COMPARE(true_used(0), ==, used);
            COMPARE(free_bytes(), ==, room);
            check_account(0);
            if (OPTIONAL(cusim_failures)() == failures)
                break;
        }
    if (shimmed())
        check_limit_held(0, 0);
}
