/* A turn-taker that holds MIB mebibytes, and answers each order with nanoseconds of elapsed time:
 *   copy    a copy of all its bytes to the device, from a pinned buffer that is kept
 *   touch   a memset of one word, for which all its memory must be on the device
 *   work N  N kernels of 10 ms each, one after another */
#include "bench.h"
#include <stdbool.h>
#include <string.h>

static const char SPIN[] = ".version 7.0\n.target sm_52\n.address_size 64\n"
                           ".visible .entry spin_ms(.param .u32 ms) {\n"
                           ".reg .u64 end, now; .reg .u32 count; .reg .pred more;\n"
                           "ld.param.u32 count, [ms]; mov.u64 now, %globaltimer;\n"
                           "mad.wide.u32 end, count, 1000000, now;\n"
                           "again: mov.u64 now, %globaltimer; setp.lt.u64 more, now, end;\n"
                           "@more bra again; ret; }\n";

static void work(long kernels) {
    static CUmodule module;
    CUfunction spin;
    uint32_t ms = 10;
    if (!module)
        OK(cuModuleLoadData(&module, SPIN));
    OK(cuModuleGetFunction(&spin, module, "spin_ms"));
    for (; kernels > 0; kernels--) {
        OK(cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&ms}, NULL));
        OK(cuCtxSynchronize());
    }
}

int main(int count, char **arguments) {
    MUST(count == 2);
    size_t bytes = strtoull(arguments[1], NULL, 10) << 20;
    CUdeviceptr block;
    void *host = NULL;
    start_cuda();
    OK(cuMemAlloc(&block, bytes));
    OK(cuMemsetD8(block, 1, bytes));
    for (char order[32]; fgets(order, sizeof order, stdin);) {
        bool copies = strncmp(order, "copy", 4) == 0;
        if (copies && !host) {
            OK(cuMemAllocHost(&host, bytes));
            memset(host, 1, bytes);
        }
        double began = read_ns(CLOCK_MONOTONIC);
        if (copies)
            OK(cuMemcpyHtoD(block, host, bytes));
        else if (strncmp(order, "work", 4) == 0)
            work(strtol(order + 4, NULL, 10));
        else
            OK(cuMemsetD32(block, 1, 1));
        OK(cuCtxSynchronize());
        printf("%f\n", read_ns(CLOCK_MONOTONIC) - began);
        MUST(fflush(stdout) == 0);
    }
    return 0;
}
