/* Nanoseconds to suspend and resume, in turns with copying the same bytes to the host and back:
 * between buffers that are kept, and between new ones, as a program that makes room must.
 * It is elapsed time, because a GPU copies without the processor. */
#include "bench.h"
#include <cuota.h>

#pragma weak cuota_suspend
#pragma weak cuota_resume
#pragma weak cuota_trim

enum { ROUNDS = 7, BYTES = 256 << 20 };

static double copy_through_new_buffers(CUdeviceptr *block) {
    void *host;
    double began = read_ns(CLOCK_MONOTONIC);
    OK(cuMemAllocHost(&host, BYTES));
    OK(cuMemcpyDtoH(host, *block, BYTES));
    OK(cuMemFree(*block));
    OK((CUresult)cuota_trim(NULL));
    OK(cuMemAlloc(block, BYTES));
    OK(cuMemcpyHtoD(*block, host, BYTES));
    OK(cuCtxSynchronize());
    OK(cuMemFreeHost(host));
    return read_ns(CLOCK_MONOTONIC) - began;
}

int main(void) {
    CUdeviceptr block;
    unsigned char *host;
    start_cuda();
    OK(cuMemAlloc(&block, BYTES));
    OK(cuMemAllocHost((void **)&host, BYTES));
    for (size_t index = 0; index < BYTES; index++)
        host[index] = index % 251;
    OK(cuMemcpyHtoD(block, host, BYTES));
    double kept_ns = 0, new_ns = 0, cycle_ns = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double began = read_ns(CLOCK_MONOTONIC);
        OK((CUresult)cuota_suspend());
        OK((CUresult)cuota_resume());
        keep_least(&cycle_ns, read_ns(CLOCK_MONOTONIC) - began);
        keep_least(&new_ns, copy_through_new_buffers(&block));
        began = read_ns(CLOCK_MONOTONIC);
        OK(cuMemcpyDtoH(host, block, BYTES));
        OK(cuMemcpyHtoD(block, host, BYTES));
        OK(cuCtxSynchronize());
        keep_least(&kept_ns, read_ns(CLOCK_MONOTONIC) - began);
    }
    for (size_t index = 0; index < BYTES; index++)
        MUST(host[index] == index % 251);
    printf("{\"cycle_ns\": %f, \"kept_ns\": %f, \"new_ns\": %f}\n", cycle_ns, kept_ns, new_ns);
    return 0;
}
