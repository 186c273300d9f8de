/* When a swap can neither finish nor go back, work is turned away with an error and never reaches
 * the unmapped addresses. Once the driver recovers, every byte is there. */
#include "pages.h"

int main(void) {
    use_device(0);
    load_kernels();
    CUdeviceptr block = alloc_in_sparse_page(PIECE, 1);
    uint64_t words = PIECE / 4;
    uint32_t one = 1;
    trim();
    /* The first mapping is that of the copy, and the second is the swap. */
    OPTIONAL(cusim_fail)("cuMemMap", 2, 0, 0);
    EXPECT(CUDA_ERROR_NOT_READY, compact());
    COMPARE(stats(0).obstacle, ==, DRIVER_ERROR);
    CHECK(launch("add_constant", NULL, (void *[]){&block, &words, &one}) != CUDA_SUCCESS);
    CHECK(cuMemsetD32(block, 0, words) != CUDA_SUCCESS);
    COMPARE(OPTIONAL(cusim_pending)(), ==, 0);

    OPTIONAL(cusim_fail_clear)();
    launch_increment(block, PIECE, NULL);
    relocate();
    CHECK(holds_pattern(block, PIECE, 2));
    check_account(0);
}
