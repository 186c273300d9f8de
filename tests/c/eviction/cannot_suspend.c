/* A native pool and unified memory cannot be suspended, and OBSTACLE is the reason given. */
#include "pages.h"

int main(void) {
    use_device(0);
    CUdeviceptr block = alloc(LARGE);
    write_pattern(block, LARGE, 1);
    EXPECT(CUDA_ERROR_NOT_SUPPORTED, suspend());
    COMPARE(stats(0).obstacle, ==, setting("OBSTACLE", NO_OBSTACLE));
    CHECK(!stats(0).suspended && stats(0).evicted == 0);
    OK(resume());
    CHECK(holds_pattern(block, LARGE, 1));
}
