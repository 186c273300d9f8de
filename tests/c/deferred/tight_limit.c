/* Blocks that wait for their fence never cause a refusal: each round needs the room of the last,
 * whose work is still pending on another stream. */
#include "pages.h"

int main(void) {
    use_device(0);
    load_kernels();
    CUstream streams[] = {create_stream(), create_stream()};
    size_t room = free_bytes();
    EACH (size, every_size) {
        size_t count = room * 3 / 4 / *size;
        CUdeviceptr *blocks = calloc(count, sizeof *blocks);
        CHECK(blocks);
        for (uint32_t round = 0; round < 4; round++) {
            step("%zu bytes, round %u", *size, round);
            for (size_t i = 0; i < count; i++)
                blocks[i] = alloc(*size);
            for (size_t i = 0; i < count; i += 1 + count / 64)
                launch_fill(blocks[i], SMALL, round, streams[round % 2]);
            for (size_t i = 0; i < count; i++)
                OK(cuMemFree(blocks[i]));
        }
        free(blocks);
    }
    NEAR(free_bytes(), room, 0);
    alloc(room);
    COMPARE(stats(0).refusals, ==, 0);
    check_limit_held(0, 0);
}
