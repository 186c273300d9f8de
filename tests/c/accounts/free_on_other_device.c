/* A free credits the device that held the memory, not the one that is current. */
#include "test.h"

int main(void) {
    CUcontext second = use_device(1), first = use_device(0), current;
    size_t room = free_bytes();
    uint64_t other = stats(1).charged;
    EACH (size, every_size) {
        CUdeviceptr block = alloc(*size);
        OK(cuCtxSetCurrent(second));
        OK(cuMemFree(block));
        OK(cuCtxGetCurrent(&current));
        CHECK(current == second);
        CHECK_LIVE(0, 0);
        COMPARE(stats(1).charged, ==, other);
        OK(cuCtxSetCurrent(first));
        NEAR(free_bytes(), room, deferred() ? 2 * MIB : 0);
    }
    trim();
    check_account(0);
    check_account(1);
}
