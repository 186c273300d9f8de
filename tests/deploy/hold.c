/* hold [MIB [DEVICE]]: takes up to that much, or all it can, and keeps it until its input ends.
 * It prints the MiB that it got and the total that it is shown. Any user can run it, which is not
 * so of the tests' Python. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

enum { BLOCK_MIB = 64, MIB_SHIFT = 20 };

int main(int argc, char **argv) {
    long wanted = argc > 1 ? strtol(argv[1], NULL, 10) : 1L << MIB_SHIFT;
    CUdevice device = argc > 2 ? (CUdevice)strtol(argv[2], NULL, 10) : 0;
    CUcontext context = NULL;
    size_t available = 0;
    size_t total = 0;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, device) || cuCtxSetCurrent(context) ||
        cuMemGetInfo(&available, &total)) {
        return 1;
    }
    long held = 0;
    CUdeviceptr block = 0;
    while (held < wanted && cuMemAlloc(&block, (size_t)BLOCK_MIB << MIB_SHIFT) == CUDA_SUCCESS) {
        held += BLOCK_MIB;
    }
    printf("%ld %zu\n", held, total >> MIB_SHIFT);
    fflush(stdout);
    while (getchar() != EOF) {
    }
    return 0;
}
