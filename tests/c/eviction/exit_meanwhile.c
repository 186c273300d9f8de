/* A suspension can take longer than exit waits. It stops between pages, before the driver's own
 * exit handlers run. */
#include "pages.h"

#define MOVING "cuMemCreate,cuMemMap,cuMemUnmap,cuMemRelease,cuMemcpy*"

static void after_the_shims_handler(void) {
    uint64_t before = driver_calls(MOVING);
    sleep_ms(1000);
    if (driver_calls(MOVING) != before) {
        (void)fputs("memory was still moving\n", stderr);
        _exit(1);
    }
}

int main(void) {
    CHECK(atexit(after_the_shims_handler) == 0);
    use_device(0);
    load_kernels();
    volatile uint32_t *flag = begin_spin(create_stream());
    for (int i = 0; i < 64; i++)
        alloc(16 * MIB);
    OPTIONAL(cusim_set_latency)("cuMemUnmap", 300000);
    uint64_t before = driver_calls("cuMemUnmap");
    end_spin(flag);
    EVENTUALLY(driver_calls("cuMemUnmap") > before);
}
