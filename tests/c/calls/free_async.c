/* cuMemFreeAsync of a cuMemAlloc block does not wait, and the block is not reused too soon. */
#include "test.h"

int main(void) {
    use_device(0);
    need_attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
    if (!pooled() && !simulated())
        skip("the real driver may wait here");
    load_kernels();
    CUstream stream = create_stream(), other = create_stream();
    EACH (size, every_size) {
        step("%zu bytes", *size);
        CUdeviceptr block = alloc(*size);
        volatile uint32_t *flag = begin_spin(stream);
        launch_fill(block, *size, 1, stream);
        OK(cuMemFreeAsync(block, stream));
        CUdeviceptr next = alloc(*size);
        launch_fill(next, *size, 2, other);
        OK(cuStreamSynchronize(other));
        end_spin(flag);
        OK(cuStreamSynchronize(stream));
        CHECK(holds_words(next, *size, 2));
        OK(cuMemFree(next));
    }

    step("at the limit");
    for (int i = 0; i < 8; i++) {
        OK(cuMemFreeAsync(alloc(GIB), stream));
        OK(cuStreamSynchronize(stream));
    }
    trim();
    if (shimmed())
        COMPARE(stats(0).live + stats(0).cached, ==, 0);
    check_account(0);
}
