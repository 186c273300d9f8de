/* CUOTA_MANAGED=ignore leaves managed memory uncharged. None of it is touched here. */
#include "test.h"

int main(void) {
    CUdeviceptr block;
    use_device(0);
    need_attribute(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY);
    size_t room = free_bytes();
    OK(cuMemAllocManaged(&block, 2 * GIB + LARGE, CU_MEM_ATTACH_GLOBAL));
    NEAR(free_bytes(), room, 16 * MIB);
    OK(cuMemFree(alloc(GIB)));
    OK(cuMemFree(block));
    NEAR(free_bytes(), room, 16 * MIB);
}
