/* While a neighbour has the room, resuming fails with nothing moved. A use of the GPU waits for
 * CUOTA_WAKE_TIMEOUT; then it runs from the host and moves back later, or without host-backed
 * pages it is refused. Nothing is lost. With ROOM_RETURNS, the room is back in time. */
#include "pages.h"

#define BLOCK (8 * PIECE)

/* Leaves room for half of the block when told, and gives the rest back when told again. */
static int neighbour(void) {
    use_device(0);
    for (unsigned delay_ms;;) {
        RECEIVE(PARENT, delay_ms);
        if (delay_ms == UINT32_MAX)
            return 0;
        CUdeviceptr ballast = alloc(free_bytes() - BLOCK / 2);
        meet(PARENT);
        meet(PARENT);
        sleep_ms(delay_ms);
        OK(cuMemFree(ballast));
    }
}

static void lose_the_room(peer_t peer, unsigned delay_ms) {
    OK(suspend());
    SEND(peer, delay_ms);
    meet(peer);
}

static void wait_in_vain(peer_t peer, CUdeviceptr block, uint64_t without_pool) {
    step("resuming");
    lose_the_room(peer, 0);
    REFUSED(resume());
    CHECK(stats(0).suspended);
    COMPARE(true_used(0), ==, without_pool);

    step("past the deadline");
    double start = now_s();
    CUresult result = launch("empty", NULL, NULL);
    CHECK(now_s() - start >= 1);
    COMPARE(true_used(0), ==, without_pool);
    EXPECT(has_host_pages() ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY, result);
    if (has_host_pages())
        CHECK(!stats(0).suspended && holds_pattern(block, BLOCK, 1));
    COMPARE(stats(0).evicted, ==, BLOCK);

    step("once room returns");
    meet(peer);
    EVENTUALLY((launch("empty", NULL, NULL), stats(0).evicted == 0));
    COMPARE(true_used(0), ==, without_pool + BLOCK);

    step("with the room taken just as it is claimed");
    OK(suspend());
    OPTIONAL(cusim_fail)("cuMemCreate", 2, 0, 0);
    REFUSED(resume());
    OPTIONAL(cusim_fail_clear)();
    COMPARE(true_used(0), ==, without_pool);
    COMPARE(stats(0).evicted, ==, BLOCK);
}

int main(void) {
    if (is_peer())
        return neighbour();
    use_device(0);
    load_kernels();
    peer_t peer = start_peer(WITHOUT_SHIM);
    uint64_t without_pool = true_used(0);
    CUdeviceptr block = alloc(BLOCK);
    write_pattern(block, BLOCK, 1);

    if (setting("ROOM_RETURNS", 0)) {
        lose_the_room(peer, 100);
        meet(peer);
    } else {
        wait_in_vain(peer, block, without_pool);
    }
    step("waking");
    launch_increment(block, BLOCK, NULL);
    COMPARE(stats(0).evicted, ==, 0);
    CHECK(holds_pattern(block, BLOCK, 2));
    unsigned done = UINT32_MAX;
    SEND(peer, done);
    join_process(peer.pid);
    check_account(0);
}
