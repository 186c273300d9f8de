/* cuMemFree hands managed, pitched, pool and graph memory on to the driver. */
#include "allocators.h"

int main(void) {
    use_device(0);
    need_attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
    CUstream stream = create_stream();
    uint64_t used = simulated() ? true_used(0) : 0;
    EACH (allocator, allocators) {
        if (strstr(allocator->name, "Array") || strcmp(allocator->name, "cuMemCreate") == 0)
            continue;
        step("%s", allocator->name);
        holding_t held = {.size = LARGE, .stream = stream};
        OK(allocator->take(&held));
        OK(cuCtxSynchronize());
        OK(cuMemFree(held.address));
        CHECK(cuMemFree(held.address) != CUDA_SUCCESS);
        if (held.object)
            OK(cuMemPoolDestroy(held.object));
        drop_caches(0);
        if (simulated())
            COMPARE(true_used(0), ==, used);
        check_account(0);
    }
}
