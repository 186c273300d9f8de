/* A driver that declares host-backed pages, and then cannot make one, is treated as having none. */
#include "pages.h"

int main(void) {
    use_device(0);
    CUdeviceptr block = alloc(LARGE);
    write_pattern(block, LARGE, 1);
    CHECK(has_host_pages());
    OK(suspend());
    COMPARE(stats(0).evicted, ==, LARGE);
    COMPARE(true_used(0), ==, stats(0).overhead);
    CHECK(holds_pattern(block, LARGE, 1));
}
