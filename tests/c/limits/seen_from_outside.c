/* A neighbour without the shim sees the device lose no more than the limit, context included. */
#include "test.h"

static int neighbour(void) {
    use_device(0);
    size_t before = free_bytes();
    meet(PARENT);
    meet(PARENT);
    size_t lost = before - free_bytes();
    SEND(PARENT, lost);
    return 0;
}

int main(void) {
    if (is_peer())
        return neighbour();
    size_t lost;
    peer_t peer = start_peer(WITHOUT_SHIM);
    meet(peer);
    use_device(0);
    load_kernels();
    fill_up(LARGE);
    meet(peer);
    RECEIVE(peer, lost);
    /* A real driver also spends memory on page tables, which no figure of the process includes. */
    COMPARE(lost, <=, 2 * GIB + (simulated() ? 0 : 32 * MIB));
    COMPARE(lost, >=, 2 * GIB - (simulated() ? LARGE : 128 * MIB));
    join_process(peer.pid);
}
