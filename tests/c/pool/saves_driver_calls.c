/* Under 1% of small allocations and frees reach the driver, and the statistics say so truly. */
#include "test.h"

enum { LIVE = 1000, PAIRS = 30000 };

int main(void) {
    static CUdeviceptr blocks[LIVE];
    uint64_t seed = 1;
    use_device(0);
    for (int i = 0; i < PAIRS; i++) {
        if (i >= LIVE)
            OK(cuMemFree(blocks[i % LIVE]));
        blocks[i % LIVE] = alloc(512 * random_size(&seed, 8));
    }
    cuota_stats_t figures = stats(0);
    COMPARE(figures.allocations, ==, PAIRS);
    COMPARE(figures.frees, ==, PAIRS - LIVE);
    COMPARE(figures.driver_allocations + figures.driver_frees, <, 2 * PAIRS / 100);
    if (simulated())
        COMPARE(driver_calls("cuMemAlloc,cuMemCreate"), ==, figures.driver_allocations);
}
