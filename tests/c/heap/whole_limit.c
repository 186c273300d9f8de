/* Once a program has freed everything, blocks of whole granules fill all that its limit leaves. */
#include "test.h"

int main(void) {
    use_device(0);
    size_t size = 32 * MIB, expected = free_bytes() / size, fitted = 0;
    COMPARE(free_bytes() % size, ==, 0);
    CUdeviceptr odd = alloc(5 * MIB), small = alloc(1000), block;
    OK(cuMemFree(odd));
    OK(cuMemFree(small));
    while (cuMemAlloc(&block, size) == CUDA_SUCCESS)
        fitted++;
    COMPARE(fitted, ==, expected);
}
