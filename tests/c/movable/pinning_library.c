/* Nothing moves while a library that pins memory is in use, unless the user calls it unused. */
#include "pages.h"

int main(void) {
    use_device(0);
    CUdeviceptr block = alloc_in_sparse_page(PIECE, 1);
    CHECK(dlopen("$ORIGIN/../../lib/libcufile_standin.so", RTLD_NOW));
    if (setting("IS_UNUSED", 0)) {
        relocate();
        OK(suspend());
    } else {
        EXPECT(CUDA_ERROR_NOT_READY, compact());
        EXPECT(CUDA_ERROR_NOT_READY, suspend());
        COMPARE(stats(0).obstacle, ==, PINNING_LIBRARY);
        COMPARE(stats(0).moved, ==, 0);
    }
    CHECK(holds_pattern(block, PIECE, 1));
}
