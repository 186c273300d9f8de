/* A large cache takes seconds to give back. A request that needs it waits while it shrinks. */
#include "test.h"

static int neighbour(void) {
    use_device(0);
    CHECK(fill_up(2 * MIB) > 400);
    OPTIONAL(cusim_set_latency)("cuMemFree", 10000);
    free_filling();
    meet(PARENT);
    meet(PARENT);
    _exit(0);
}

int main(void) {
    if (is_peer())
        return neighbour();
    use_device(0);
    peer_t peer = start_peer(WITH_SHIM);
    meet(peer);
    alloc(880 * MIB);
    meet(peer);
    join_process(peer.pid);
}
