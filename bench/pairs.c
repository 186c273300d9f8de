/* pairs LIVE ROUNDS [glibc]: nanoseconds for a free and an allocation, in turns with glibc's.
 * With `glibc`, CUDA is never started, so the process has one thread and malloc takes no lock. */
#include "churn.h"
#include <cusim.h>

enum { PAIRS = 10000 };

int main(int argc, char **argv) {
    MUST(argc >= 3);
    uint32_t live = strtoul(argv[1], NULL, 10), rounds = strtoul(argv[2], NULL, 10);
    int with_cuda = argc == 3;
    draw_sizes();
    if (with_cuda)
        start_cuda();
    struct churn host = start_churn(GLIBC, live);
    struct churn device = start_churn(with_cuda ? CUDA : GLIBC, with_cuda ? live : 1);
    /* Both are measured once their heaps have been fragmented. */
    run_churn(GLIBC, &host, live);
    run_churn(with_cuda ? CUDA : GLIBC, &device, live);
    double glibc_ns = 0, cuda_ns = 0;
    for (uint32_t round = 0; round < rounds; round++) {
        keep_least(&glibc_ns, run_churn(GLIBC, &host, PAIRS));
        if (with_cuda)
            keep_least(&cuda_ns, run_churn(CUDA, &device, PAIRS));
    }
    uint64_t reached = cusim_calls("cuMemAlloc,cuMemFree,cuMemCreate,cuMemRelease,cuMemMap,"
                                   "cuMemUnmap,cuMemSetAccess");
    printf("{\"cuda_ns\": %f, \"glibc_ns\": %f, \"driver_share\": %g}\n", cuda_ns, glibc_ns,
           (double)reached / (3.0 * live + 2.0 * rounds * PAIRS));
    free(host.blocks);
    free(device.blocks);
    return 0;
}
