/* A plug-in whose constructor takes a while, under the loader's lock, and then uses the GPU. */
#include <cuda.h>
#include <unistd.h>

CUresult slow_start_result = CUDA_ERROR_UNKNOWN;

__attribute__((constructor)) static void start(void) {
    CUdeviceptr block;
    sleep(2);
    slow_start_result = cuMemAlloc(&block, (size_t)6 << 20);
    if (slow_start_result == CUDA_SUCCESS)
        slow_start_result = cuMemsetD8(block, 1, 1);
}
