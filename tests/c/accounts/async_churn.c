/* Long stream-ordered churn, with frees that are repeated or fail, ends where it began. */
#include "allocators.h"

int main(void) {
    CUdeviceptr blocks[32] = {0};
    uint64_t seed = 1181;
    use_device(0);
    CUstream stream = create_stream();
    size_t room = free_bytes();
    OPTIONAL(cusim_fail_randomly)("cuMemFreeAsync", 0.1, seed, 0);
    for (int round = 0; round < 20000; round++) {
        CUdeviceptr *block = &blocks[random_below(&seed, COUNT(blocks))];
        if (!*block) {
            OK(cuMemAllocAsync(block, random_size(&seed, 23), stream));
        } else if (cuMemFreeAsync(*block, stream) == CUDA_SUCCESS) {
            CHECK(round % 4 || cuMemFreeAsync(*block, stream) != CUDA_SUCCESS);
            *block = 0;
        }
        if (round % 100 == 0)
            OK(cuStreamSynchronize(stream));
    }
    COMPARE(OPTIONAL(cusim_failures)(), >, 100);
    OPTIONAL(cusim_fail_clear)();
    EACH (block, blocks)
        if (*block)
            OK(cuMemFreeAsync(*block, stream));
    OK(cuStreamSynchronize(stream));
    COMPARE(free_bytes(), ==, room);
    check_account(0);
}
