/* Prints "what<TAB>nanoseconds" for calls that the shim changes: the best of five rounds, each of
 * as many milliseconds as the argument says. */
#include "test.h"

static CUstream stream;
static size_t size;

static void plain_pair(void) {
    OK(cuMemFree(alloc(size)));
}

static void async_pair(void) {
    CUdeviceptr block;
    OK(cuMemAllocAsync(&block, size, stream));
    OK(cuMemFreeAsync(block, stream));
}

static void empty_launch(void) {
    OK(launch("empty", stream, NULL));
}

static double time_ns(void (*call)(void), double seconds) {
    enum { BATCH = 32 };
    double best = 1e18;
    for (int round = 0; round < 5; round++) {
        double start = now_s(), calls = 0;
        do {
            for (int i = 0; i < BATCH; i++)
                call();
            calls += BATCH;
        } while (now_s() < start + seconds);
        OK(cuCtxSynchronize());
        double each = (now_s() - start) * 1e9 / calls;
        best = each < best ? each : best;
    }
    return best;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    double seconds = strtod(argv[1], NULL) / 1000;
    uint64_t keep_all = UINT64_MAX;
    CUmemoryPool pool;
    use_device(0);
    load_kernels();
    stream = create_stream();
    bool has_pools = cuDeviceGetDefaultMemPool(&pool, 0) == CUDA_SUCCESS;
    if (has_pools)
        OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all));
    EACH (each, every_size) {
        size = *each;
        printf("cuMemAlloc and free, %zu KiB\t%.0f\n", size / KIB, time_ns(plain_pair, seconds));
        if (has_pools)
            printf("cuMemAllocAsync and free, %zu KiB\t%.0f\n", size / KIB,
                   time_ns(async_pair, seconds));
    }
    printf("launch of an empty kernel\t%.0f\n", time_ns(empty_launch, seconds));
}
