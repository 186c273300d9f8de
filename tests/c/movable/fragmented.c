/* With 1 GiB filled by 2 MiB blocks and seven in eight freed, 800 MiB can be had. Device 1 has
 * 1 GiB, and shows what filling costs on the plain driver. */
#include "pages.h"

/* All that take, map or give back memory. Queries and copies are not counted. */
static const char CALLS[] = "cuMemAlloc,cuMemFree,cuMemAddressReserve,cuMemCreate,cuMemMap,"
                            "cuMemSetAccess,cuMemUnmap,cuMemRelease";

static int plain(void) {
    use_device(1);
    for (int i = 0; i < 512; i++)
        alloc(PIECE);
    uint64_t calls = driver_calls(CALLS);
    SEND(PARENT, calls);
    return 0;
}

int main(void) {
    if (is_peer())
        return plain();
    uint64_t plain_calls;
    peer_t peer = start_peer(WITHOUT_SHIM);
    RECEIVE(peer, plain_calls);
    join_process(peer.pid);

    use_device(0);
    survivors_t survivors = fragment(512);
    uint64_t calls = driver_calls(CALLS);
    printf("filling took %lu memory calls, and %lu on the plain driver\n", calls, plain_calls);
    COMPARE(2 * calls, <=, plain_calls);
    COMPARE(true_peak(0), ==, GIB);
    COMPARE(free_bytes(), ==, 896 * MIB);

    CUdeviceptr large = alloc(800 * MIB);
    for (size_t offset = 0; offset < 800 * MIB; offset += PIECE)
        write_pattern(large + offset, SMALL, offset / PIECE);
    check_survivors(&survivors);
    for (size_t offset = 0; offset < 800 * MIB; offset += PIECE)
        CHECK(holds_pattern(large + offset, SMALL, offset / PIECE));
    printf("moved %lu MiB in %lu pauses\n", stats(0).moved / MIB, stats(0).pauses);
    COMPARE(stats(0).moved, <=, 128 * MIB);
    COMPARE(stats(0).refusals, ==, 0);
    check_limit_held(0, 0);
    check_account(0);
}
