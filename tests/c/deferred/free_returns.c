/* A deferred free returns while earlier work is still running, and its block is not reused until
 * that work has finished. */
#include "pages.h"

static bool overlap(CUdeviceptr a, CUdeviceptr b, size_t size) {
    return a < b + size && b < a + size;
}

int main(void) {
    use_device(0);
    load_kernels();
    CUstream earlier = create_stream(), later = create_stream();
    EACH (size, every_size) {
        step("%zu bytes", *size);
        CUdeviceptr freed = alloc(*size), others[8];
        volatile uint32_t *flag = begin_spin(earlier);
        launch_fill(freed, *size, 1, earlier);
        OK(cuMemFree(freed));
        EXPECT(CUDA_ERROR_NOT_READY, cuStreamQuery(earlier));
        EXPECT(CUDA_ERROR_INVALID_VALUE, cuMemFree(freed));
        EACH (other, others) {
            *other = alloc(*size);
            CHECK(!overlap(*other, freed, *size));
            launch_fill(*other, *size, 2, later);
        }
        end_spin(flag);
        OK(cuCtxSynchronize());
        EACH (other, others) {
            CHECK(holds_words(*other, *size, 2));
            OK(cuMemFree(*other));
        }
    }

    if (simulated()) {
        step("many frees share a fence");
        const char *waits = "cuCtxSynchronize,cuCtxRecordEvent";
        uint64_t before = driver_calls(waits);
        for (int i = 0; i < 10000; i++)
            OK(cuMemFree(alloc(SMALL)));
        COMPARE(driver_calls(waits) - before, <, 500);
    }
    trim();
    COMPARE(stats(0).charged, ==, stats(0).overhead);
}
