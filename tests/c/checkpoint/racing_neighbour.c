/* A neighbour under cuota cannot take the room between its claim and the driver's slow restore. */
#include "common.h"

static int neighbour(void) {
    use_device(0);
    meet(PARENT);
    meet(PARENT);
    CUdeviceptr block;
    REFUSED(cuMemAlloc(&block, 160 * MIB));
    return 0;
}

static peer_t peer;

static void *release_neighbour(void *unused) {
    EVENTUALLY(driver_calls("cuCheckpointProcessRestore") > 0);
    meet(peer);
    return unused;
}

int main(void) {
    if (is_peer())
        return neighbour();
    peer = start_peer(WITH_SHIM);
    use_device(0);
    CUdeviceptr block = outside_the_pool(LARGE);
    meet(peer);
    checkpoint();
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, release_neighbour, NULL) == 0);
    CHECK(holds_pattern(block, LARGE, 1));
    CHECK(pthread_join(thread, NULL) == 0);
    join_process(peer.pid);
}
