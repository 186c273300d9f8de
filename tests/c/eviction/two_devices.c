/* A process on two devices comes back on both or on neither. */
#include "pages.h"

int main(void) {
    CUdeviceptr blocks[2];
    for (int device = 0; device < 2; device++) {
        use_device(device);
        blocks[device] = alloc(LARGE);
        write_pattern(blocks[device], LARGE, device);
    }
    OK(suspend());
    record_messages();
    CUmemGenericAllocationHandle ballast;
    CUmemAllocationProp on_second = physical_on(1);
    OK(cuMemCreate(&ballast, free_bytes(), &on_second, 0));
    REFUSED(resume());
    COMPARE(messages("on device 1"), ==, 1);
    for (int device = 0; device < 2; device++)
        COMPARE(stats(device).evicted, ==, LARGE);

    OK(cuMemRelease(ballast));
    for (int device = 0; device < 2; device++) {
        use_device(device);
        CHECK(holds_pattern(blocks[device], LARGE, device));
        COMPARE(stats(device).evicted, ==, 0);
        check_account(device);
    }
}
