/* Past its limit a program gets host-backed pages, which kernels can use, up to its swap. */
#include "pages.h"

int main(void) {
    use_device(0);
    load_kernels();
    if (!has_host_pages())
        skip("the driver has no host-backed pages");
    COMPARE(total_bytes(), ==, stats(0).limit + 64 * MIB);
    CUdeviceptr ballast = alloc((free_bytes() - 80 * MIB) / PIECE * PIECE);
    CUdeviceptr block = alloc(48 * MIB), refused;
    CHECK(stats(0).evicted >= 30 * MIB && stats(0).charged <= stats(0).limit);
    write_pattern(block, 48 * MIB, 1);
    launch_increment(block, 48 * MIB, NULL);
    REFUSED(cuMemAlloc(&refused, 48 * MIB));
    CHECK(holds_pattern(block, 48 * MIB, 2));

    step("once there is room");
    OK(cuMemFree(ballast));
    trim();
    EVENTUALLY((launch("empty", NULL, NULL), stats(0).evicted == 0));
    CHECK(holds_pattern(block, 48 * MIB, 2));
    check_limit_held(0, 0);
}
