/* Nanoseconds for cuLaunchKernel, on a simulator that has been told to return from it at once. */
#include "bench.h"

enum { ROUNDS = 300, LAUNCHES = 50000 };

static const char ptx[] =
    ".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry empty()\n{\nret;\n}\n";

int main(void) {
    CUmodule module;
    CUfunction empty;
    CUdeviceptr block;
    start_cuda();
    OK(cuMemAlloc(&block, 512));
    OK(cuModuleLoadData(&module, ptx));
    OK(cuModuleGetFunction(&empty, module, "empty"));
    double least_ns = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double began = now_ns();
        for (int launch = 0; launch < LAUNCHES; launch++)
            OK(cuLaunchKernel(empty, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
        keep_least(&least_ns, (now_ns() - began) / LAUNCHES);
    }
    printf("{\"launch_ns\": %f}\n", least_ns);
    return 0;
}
