/* Where the driver has no host-backed page to give, or the setting avoids them, memory is evicted
 * to plain host memory. With FAIL_LATER the driver gives some at first. */
#include "pages.h"

int main(void) {
    use_device(0);
    CUdeviceptr block = alloc(LARGE);
    write_pattern(block, LARGE, 1);
    COMPARE(OPTIONAL(cusim_process_peak)(CUSIM_HOST, 0), ==, 0);
    size_t pinned = 0;
    if (setting("FAIL_LATER", 0)) {
        OK(suspend());
        COMPARE(true_host_used(), ==, LARGE);
        OK(resume());
        void *all_there_is;
        pinned = 32 * MIB;
        OK(cuMemAllocHost(&all_there_is, pinned));
    }
    OK(suspend());
    COMPARE(stats(0).evicted, ==, LARGE);
    COMPARE(OPTIONAL(cusim_process_peak)(CUSIM_HOST, 0), ==, pinned);
    CHECK(holds_pattern(block, LARGE, 1));
}
