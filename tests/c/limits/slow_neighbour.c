/* A large cache takes seconds to give back. A request that needs it waits while it shrinks,
 * and one that needs a little does not wait for the rest. */
#include "test.h"

static int neighbour(void) {
    use_device(0);
    CHECK(fill_up(2 * MIB) > 400);
    OPTIONAL(cusim_set_latency)("cuMemFree", setting("FREE_US", 0));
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
    size_t wanted = setting("WANTED_MIB", 0) * MIB;
    alloc(wanted);
    if (wanted < 100 * MIB)
        COMPARE(OPTIONAL(cusim_used)(0), >, wanted + 256 * MIB);
    meet(peer);
    join_process(peer.pid);
}
