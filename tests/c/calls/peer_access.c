/* Peer access covers blocks allocated before and after it was enabled. */
#include "test.h"

int main(void) {
    int possible;
    CUcontext peer = use_device(1), owner = use_device(0);
    OK(cuDeviceCanAccessPeer(&possible, 1, 0));
    if (!possible)
        skip("the devices are not peers");
    EACH (size, every_size) {
        step("%zu bytes", *size);
        OK(cuCtxSetCurrent(owner));
        CUdeviceptr earlier = alloc(*size);
        OK(cuCtxSetCurrent(peer));
        OK(cuCtxEnablePeerAccess(owner, 0));
        OK(cuCtxSetCurrent(owner));
        CUdeviceptr later = alloc(*size);

        OK(cuCtxSetCurrent(peer));
        load_kernels();
        launch_fill(earlier, *size, 1, NULL);
        launch_fill(later, *size, 2, NULL);
        OK(cuCtxSynchronize());
        OK(cuCtxDisablePeerAccess(owner));
        CUdeviceptr copy = alloc(*size);
        OK(cuMemcpyPeer(copy, peer, later, owner, *size));
        CHECK(holds_words(copy, *size, 2));
        OK(cuCtxSetCurrent(owner));
        CHECK(holds_words(earlier, *size, 1));
    }
}
