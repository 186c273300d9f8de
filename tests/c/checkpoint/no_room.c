/* A restore that finds the device full can never be repeated, so none is tried without the room. */
#include "common.h"

static int neighbour(void) {
    meet(PARENT);
    use_device(0);
    CUdeviceptr ballast = alloc(free_bytes() - 64 * MIB);
    meet(PARENT);
    meet(PARENT);
    OK(cuMemFree(ballast));
    meet(PARENT);
    return 0;
}

int main(void) {
    if (is_peer())
        return neighbour();
    peer_t peer = start_peer(WITHOUT_SHIM);
    use_device(0);
    CUdeviceptr block = outside_the_pool(LARGE);
    checkpoint();
    meet(peer);
    meet(peer);
    REFUSED(resume());
    REFUSED(cuCtxSynchronize());
    const char *meaning = NULL;
    cuGetErrorString(CUDA_ERROR_OUT_OF_MEMORY, &meaning);
    CHECK(meaning);
    CHECK(stats(0).suspended && stats(0).checkpoint_obstacle == NO_ROOM);
    COMPARE(driver_calls("cuCheckpointProcessRestore"), ==, 0);
    meet(peer);
    meet(peer);
    CHECK(holds_pattern(block, LARGE, 1));
    join_process(peer.pid);
    check_account(0);
}
