/* CUOTA_SUSPEND_AFTER suspends an idle process, but not one whose kernel is still running. */
#include "pages.h"

int main(void) {
    use_device(0);
    load_kernels();
    CUstream stream = create_stream();
    CUdeviceptr block = alloc(LARGE);
    write_pattern(block, LARGE, 1);
    volatile uint32_t *flag = begin_spin(stream);
    uint64_t moved = stats(0).moved;
    sleep_ms(1500);
    COMPARE(stats(0).moved, ==, moved);

    end_spin(flag);
    EVENTUALLY(stats(0).suspended);
    COMPARE(stats(0).evicted, ==, LARGE);
    moved = stats(0).moved;
    CHECK(holds_pattern(block, LARGE, 1));
    /* It has come back, though by now it may have been suspended again. */
    COMPARE(stats(0).moved, >=, moved + LARGE);
}
