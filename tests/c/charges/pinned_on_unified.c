/* On GB10, NVML's figure for a process includes pinned host memory, which no limit counts. */
#include "test.h"

int main(void) {
    void *pinned;
    CUmodule module;
    use_device(0);
    COMPARE(stats(0).charged, ==, 200 * MIB);
    OK(cuMemAllocHost(&pinned, 2 * GIB));
    /* This would have the process measured again. */
    OK(load_heavy_module(&module, 32 * MIB));
    alloc(512 * MIB);
    COMPARE(stats(0).charged, ==, true_used(0));
}
