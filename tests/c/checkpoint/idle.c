/* CUOTA_SUSPEND_AFTER checkpoints an idle process in any pool, but not while its kernel runs. */
#include "common.h"

int main(void) {
    use_device(0);
    load_kernels();
    CUdeviceptr block = outside_the_pool(LARGE);
    volatile uint32_t *flag = begin_spin(create_stream());
    sleep_ms(1000);
    CHECK(!stats(0).suspended);
    end_spin(flag);
    EVENTUALLY(stats(0).charged == 0 ||
               (!simulated() && stats(0).checkpoint_obstacle == NO_CHECKPOINT));
    checkpoint();
    CHECK(holds_pattern(block, LARGE, 1));
}
