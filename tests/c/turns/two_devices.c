/* Two processes that each fill most of two devices come back on both, whichever they use first. */
#include "pages.h"

#define BLOCK (10 * PIECE)

int main(void) {
    int first = is_peer();
    peer_t other = is_peer() ? PARENT : start_peer(WITH_SHIM);
    CUdeviceptr blocks[2];
    for (uint32_t round = 0; round < 6; round++) {
        meet(other);
        for (int device = first, left = 2; left > 0; left--, device = !device) {
            use_device(device);
            if (round == 0)
                blocks[device] = alloc(BLOCK);
            else
                CHECK(holds_pattern(blocks[device], BLOCK, round - 1));
            write_pattern(blocks[device], BLOCK, round);
            COMPARE(stats(device).refusals, ==, 0);
        }
    }
    meet(other);
    if (!is_peer())
        join_process(other.pid);
}
