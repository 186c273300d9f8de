/* What a neighbour allocates while this process creates its context is not this process's. */
#include "test.h"

static int neighbour(void) {
    use_device(0);
    meet(PARENT);
    for (int i = 0; i < 40; i++) {
        alloc(32 * MIB);
        sleep_ms(10);
    }
    meet(PARENT);
    return 0;
}

int main(void) {
    if (is_peer())
        return neighbour();
    peer_t peer = start_peer(WITHOUT_SHIM);
    OK(cuInit(0));
    meet(peer);
    use_device(0);
    NEAR(stats(0).charged, true_used(0), 8 * MIB);
    meet(peer);
    join_process(peer.pid);
    NEAR(total_bytes() - free_bytes(), true_used(0), 8 * MIB);
    COMPARE(driver_calls("cuCtxCreate,cuDevicePrimaryCtxRetain"), ==, 1);
}
