/* Pressure rises through its levels as the limit nears, and falls when memory is freed. */
#include "test.h"

int main(void) {
    static CUdeviceptr blocks[1024];
    size_t count = 0, levels = 1;
    use_device(0);
    uint64_t level = stats(0).pressure;
    COMPARE(level, ==, 0);
    while (cuMemAlloc(&blocks[count], 4 * MIB) == CUDA_SUCCESS) {
        CHECK(++count < COUNT(blocks));
        uint64_t now = stats(0).pressure;
        COMPARE(now, >=, level);
        levels += now > level;
        level = now;
    }
    COMPARE(levels, >=, 4);
    /* A refusal counts for a second only, which may have passed. */
    EVENTUALLY(cuMemAlloc(&blocks[count], 4 * MIB) == CUDA_ERROR_OUT_OF_MEMORY &&
               stats(0).pressure == 4);
    while (count)
        OK(cuMemFree(blocks[--count]));
    EVENTUALLY(stats(0).pressure == 0);
}
