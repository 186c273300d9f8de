/* Empty pages serve a request that none of the holes they are in could hold, and nothing is
 * copied for it. */
#include "pages.h"

int main(void) {
    enum { BLOCKS = 8, BLOCK = 32 * MIB };
    CUdeviceptr blocks[BLOCKS];
    use_device(0);
    /* Each block gets whole pages of its own. */
    EACH (block, blocks) {
        *block = alloc(BLOCK);
        write_pattern(*block, SMALL, block - blocks);
    }
    COMPARE(free_bytes(), ==, 0);
    for (int i = 0; i < BLOCKS; i += 2)
        OK(cuMemFree(blocks[i]));

    size_t size = (size_t)BLOCKS / 2 * BLOCK;
    CUdeviceptr large = alloc(size);
    write_words(large + size - SMALL, SMALL, 9);
    COMPARE(stats(0).moved, ==, 0);
    for (int i = 1; i < BLOCKS; i += 2)
        CHECK(holds_pattern(blocks[i], SMALL, i));
    check_limit_held(0, 0);
    check_account(0);
}
