/* Two processes that do not fit under their group's limit together work in turns. */
#include "pages.h"

#define ROUNDS 3

int main(void) {
    peer_t other = is_peer() ? PARENT : start_peer(WITH_SHIM);
    use_device(0);
    load_kernels();
    if (!movable() && !simulated()) {
        suspend();
        if (stats(0).checkpoint_obstacle == NO_CHECKPOINT)
            skip("cuota cannot use this driver's checkpoint");
    }
    meet(other);
    /* Each block alone fits beside both contexts. */
    size_t size = (stats(0).limit - 2 * stats(0).overhead) / 4 * 3 / PIECE * PIECE;
    CUdeviceptr block = alloc(size);
    write_pattern(block, size, 0);
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        meet(other);
        launch_increment(block, size, NULL);
        CHECK(holds_pattern(block, size, round));
    }
    CHECK(stats(0).refusals == 0 && (!movable() || stats(0).moved > 0));
    meet(other);
    if (!is_peer())
        join_process(other.pid);
}
