/* CUOTA_MAX is the device's size, all that is reported free can be had, and no more. */
#include "test.h"

int main(void) {
    static const size_t sizes[] = {64 * KIB, MEDIUM, LARGE};
    size_t device_total;
    OK(cuInit(0));
    OK(cuDeviceTotalMem(&device_total, 0));
    COMPARE(device_total, ==, 2 * GIB);
    use_device(0);
    COMPARE(total_bytes(), ==, 2 * GIB);
    size_t room = free_bytes();
    COMPARE(room, <, 2 * GIB);

    /* Each size finds the cache full of the one before, which must not cause a refusal. */
    EACH (size, sizes) {
        step("%zu bytes", *size);
        CUdeviceptr spare = alloc(*size);
        size_t got = (1 + fill_up(*size)) * *size;
        COMPARE(got, <=, room);
        COMPARE(got, >=, room - room / 50 - LARGE);
        COMPARE(free_bytes(), <=, room - got);
        OK(cuMemFree(spare));
        OK(cuMemFree(alloc(*size)));
        free_filling();
        NEAR(free_bytes(), room, 8 * MIB);
    }
    step("all that is free, at once");
    OK(cuMemFree(alloc(free_bytes() & -(2 * MIB))));
    COMPARE(stats(0).refusals, ==, COUNT(sizes));
    check_limit_held(0, pooled() ? 0 : 2 * MIB);
}
