/* The 32-bit allocators of the oldest ABI are no way round the limit. */
#include "test.h"

int main(void) {
    CUresult (*take)(unsigned *, unsigned) = look_up("cuMemAlloc", 2000, 0);
    CUresult (*take_pitched)(unsigned *, unsigned *, unsigned, unsigned, unsigned) =
        look_up("cuMemAllocPitch", 2000, 0);
    CUresult (*take_array)(CUarray *, const unsigned *) = look_up("cuArrayCreate", 2000, 0);
    CUresult (*total_of)(unsigned *, CUdevice) = look_up("cuDeviceTotalMem", 2000, 0);
    if (!take || !take_pitched || !take_array || !total_of)
        skip("the driver has dropped this ABI");
    use_device(0);
    unsigned block, pitch, total, shape[] = {32768, 16384, CU_AD_FORMAT_FLOAT, 1};
    CUarray array;
    CHECK(take(&block, 2 * GIB) != CUDA_SUCCESS);
    CHECK(take_pitched(&block, &pitch, MIB, 2048, 4) != CUDA_SUCCESS);
    CHECK(take_array(&array, shape) != CUDA_SUCCESS);
    if (total_of(&total, 0) == CUDA_SUCCESS)
        COMPARE(total, ==, 2 * GIB);
    check_limit_held(0, 0);
}
