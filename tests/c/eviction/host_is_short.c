/* When the host has room for only 16 MiB, by the setting or because it has no more, that much
 * moves, the rest stays, and all of it comes back. */
#include "pages.h"

int main(void) {
    CUdeviceptr blocks[4];
    use_device(0);
    EACH (block, blocks) {
        *block = alloc(LARGE);
        write_pattern(*block, LARGE, block - blocks);
    }
    /* A leak in the first round would leave less room for the second. */
    for (int round = 0; round < 2; round++) {
        REFUSED(suspend());
        COMPARE(stats(0).evicted, ==, 16 * MIB);
        COMPARE(stats(0).obstacle, ==, NO_ROOM);
        check_account(0);
        EACH (block, blocks)
            CHECK(holds_pattern(*block, LARGE, block - blocks));
        COMPARE(stats(0).evicted, ==, 0);
        COMPARE(true_host_used(), ==, 0);
    }
    COMPARE(OPTIONAL(cusim_process_peak)(CUSIM_HOST, 0), <=, 16 * MIB);
}
