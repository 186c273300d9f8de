/* Sizes that overflow when rounded or multiplied fail, and leave the account as it was. */
#include "test.h"

int main(void) {
    static const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 511, SIZE_MAX - 2 * MIB + 1,
                                   SIZE_MAX / 2 + 1, (size_t)1 << 48};
    CUdeviceptr block;
    size_t pitch;
    use_device(0);
    uint64_t before = stats(0).charged;
    EACH (size, sizes) {
        step("%zu bytes", *size);
        CHECK(cuMemAlloc(&block, *size) != CUDA_SUCCESS);
        CHECK(cuMemAllocManaged(&block, *size, CU_MEM_ATTACH_GLOBAL) != CUDA_SUCCESS);
        CHECK(cuMemAllocPitch(&block, &pitch, *size, *size, 4) != CUDA_SUCCESS);
        CHECK(cuMemAllocAsync(&block, *size, NULL) != CUDA_SUCCESS);
        NEAR(stats(0).charged, before, simulated() ? 0 : 8 * MIB);
    }
    OK(cuMemFree(alloc(SMALL)));
}
