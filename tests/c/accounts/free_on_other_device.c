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
        COMPARE(stats(0).live, ==, 0);
        COMPARE(stats(1).charged, ==, other);
        OK(cuCtxSetCurrent(first));
        COMPARE(free_bytes(), ==, room);
    }
    trim();
    check_account(0);
    check_account(1);
}
