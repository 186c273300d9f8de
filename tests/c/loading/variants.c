/* A hook hands on to the variant that was asked for: the null stream differs between them. */
#include "test.h"

static void check_variant(cuuint64_t flags, bool per_thread) {
    CUdeviceptr block;
    __typeof__(cuMemAllocAsync) *take = look_up("cuMemAllocAsync", 11020, flags);
    __typeof__(cuMemsetD8Async) *set = look_up("cuMemsetD8Async", 11020, flags);
    __typeof__(cuMemFreeAsync) *give_back = look_up("cuMemFreeAsync", 11020, flags);
    OPTIONAL(cusim_reset_calls)();
    OK(take(&block, SMALL, NULL));
    OK(set(block, 1, SMALL, NULL));
    OK(give_back(block, NULL));
    OK(cuCtxSynchronize());
    step("flags %d", (int)flags);
    COMPARE(driver_calls("cuMemAllocAsync,cuMemsetD8Async,cuMemFreeAsync"), ==, 3);
    COMPARE(driver_calls("cuMemAllocAsync_ptsz,cuMemsetD8Async_ptsz,cuMemFreeAsync_ptsz"), ==,
            per_thread ? 3 : 0);
}

int main(void) {
    use_device(0);
    check_variant(CU_GET_PROC_ADDRESS_DEFAULT, false);
    check_variant(CU_GET_PROC_ADDRESS_LEGACY_STREAM, false);
    check_variant(CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, true);
}
