/* A peer's access follows a block to each new page, and a move waits for the peer's work. */
#include "pages.h"

static CUcontext peer, owner;

static void increment_from_peer(CUdeviceptr block) {
    OK(cuCtxSetCurrent(peer));
    launch_increment(block, PIECE, NULL);
    OK(cuCtxSetCurrent(owner));
}

int main(void) {
    int possible;
    peer = use_device(1);
    load_kernels();
    OK(cuDeviceCanAccessPeer(&possible, 1, 0));
    if (!possible)
        skip("the devices are not peers");
    owner = use_device(0);
    CUdeviceptr block = alloc_in_sparse_page(PIECE, 1);
    OK(cuCtxSetCurrent(peer));
    OK(cuCtxEnablePeerAccess(owner, 0));

    increment_from_peer(block);
    relocate();
    increment_from_peer(block);
    OK(suspend());
    increment_from_peer(block);

    step("enabling access while suspended");
    OK(cuCtxSetCurrent(peer));
    OK(cuCtxSynchronize());
    OK(cuCtxDisablePeerAccess(owner));
    OK(suspend());
    OK(cuCtxEnablePeerAccess(owner, 0));
    launch_increment(block, PIECE, NULL);
    OK(cuCtxSynchronize());
    OK(cuCtxSetCurrent(owner));
    CHECK(holds_pattern(block, PIECE, 5));
}
