/* Holds a block, says so, and stays until its standard input ends. */
#include "bench.h"

int main(void) {
    CUdeviceptr block;
    start_cuda();
    OK(cuMemAlloc(&block, 512));
    MUST(puts("{}") >= 0 && fflush(stdout) == 0);
    return getchar() != EOF;
}
