/* An idle cache goes back to the driver while the program makes no call. Live blocks stay. */
#include "test.h"

int main(void) {
    use_device(0);
    CUdeviceptr kept = alloc(LARGE);
    write_words(kept, LARGE, 3);
    uint64_t before = stats(0).charged;
    for (int round = 0; round < 2; round++) {
        EACH (size, every_size)
            OK(cuMemFree(alloc(*size)));
        if (simulated())
            EVENTUALLY(true_used(0) == before);
        EVENTUALLY(stats(0).cached == 0);
    }
    check_account(0);
    CHECK(holds_words(kept, LARGE, 3));
}
