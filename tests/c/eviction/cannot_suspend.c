/* A native pool without the driver's checkpoint cannot be suspended, nor can unified memory. */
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
