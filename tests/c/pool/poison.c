/* CUOTA_POISON fills a freed block, and no byte of its neighbours. */
#include "test.h"

int main(void) {
    use_device(0);
    EACH (size, every_size) {
        step("%zu bytes", *size);
        CUdeviceptr before = alloc(*size), block = alloc(*size), after = alloc(*size);
        write_words(before, *size, 1);
        write_words(block, *size, 2);
        write_words(after, *size, 3);
        OK(cuMemFree(block));
        OK(cuCtxSynchronize());
        /* A use after free, which pooling leaves readable. */
        CHECK(holds_words(block, *size, 0xDEADBEEF));
        CHECK(holds_words(before, *size, 1));
        CHECK(holds_words(after, *size, 3));
    }
}
