/* A block that is on its way back to the driver has left the cache, but is still charged. A request
 * that needs its room waits for it, and so does cuota_trim. */
#include "test.h"

static const size_t MOST = 768 * MIB;

static void await_slow_trim(void) {
    uint64_t before = driver_calls("cuMemFree,cuMemRelease");
    OK(cuMemFree(alloc(MOST)));
    EVENTUALLY(driver_calls("cuMemFree,cuMemRelease") > before);
}

int main(void) {
    CUdeviceptr block;
    use_device(0);
    uint64_t empty = true_used(0);
    OPTIONAL(cusim_set_latency)("cuMemFree", 100000);
    OPTIONAL(cusim_set_latency)("cuMemRelease", 10000);
    await_slow_trim();
    trim();
    COMPARE(true_used(0), ==, empty);

    await_slow_trim();
    OK(cuMemAllocManaged(&block, MOST, CU_MEM_ATTACH_GLOBAL));
}
