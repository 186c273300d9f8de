/* On a device without the virtual memory API the pool is native, and the log says so. */
#include "pages.h"

int main(void) {
    record_messages();
    use_device(0);
    survivors_t survivors = fragment(16);
    uint64_t calls = driver_calls("cuMemAlloc");
    OK(cuMemFree(alloc(PIECE)));
    COMPARE(driver_calls("cuMemAlloc"), ==, calls);
    COMPARE(driver_calls("cuMemCreate"), ==, 0);
    COMPARE(messages("its pool is native"), ==, 1);

    compact();
    EXPECT(CUDA_ERROR_NOT_SUPPORTED, suspend());
    COMPARE(stats(0).obstacle, ==, NOT_MOVABLE);
    check_survivors(&survivors);
    check_account(0);
}
