/* While a kernel spins until the program tells it to stop, a driver free would never return.
 * Neither the housekeeper, nor a trim, nor a refusal may then hold the program up for good. */
#include "test.h"

int main(void) {
    use_device(0);
    load_kernels();
    CUstream spinning = create_stream(), working = create_stream();
    CUdeviceptr block = alloc(SMALL), other;
    OK(cuMemFree(alloc(64 * MIB)));
    volatile uint32_t *flag = begin_spin(spinning);
    uint64_t frees = stats(0).driver_frees, released;

    for (double end = now_s() + 2.5; now_s() < end; sleep_ms(20)) {
        launch_fill(block, SMALL, 1, working);
        OK(cuStreamSynchronize(working));
    }
    OPTIONAL(cuota_trim)(&released);
    REFUSED(cuMemAlloc(&other, 2 * GIB));
    CUresult needs_the_cache = cuMemAlloc(&other, free_bytes() - 16 * MIB);
    CHECK(needs_the_cache == CUDA_SUCCESS || needs_the_cache == CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT(CUDA_ERROR_NOT_READY, cuStreamQuery(spinning));
    COMPARE(stats(0).driver_frees, ==, frees);

    end_spin(flag);
    EVENTUALLY(stats(0).driver_frees > frees || stats(0).cached < 64 * MIB);
    check_limit_held(0, 0);
}
