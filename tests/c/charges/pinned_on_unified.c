/* On GB10, NVML's figure for a process includes pinned host memory, which no limit counts. */
#include "test.h"

int main(void) {
    void *pinned;
    use_device(0);
    COMPARE(stats(0).charged, ==, 200 * MIB);
    OK(cuMemAllocHost(&pinned, 2 * GIB));
    alloc(512 * MIB);
    COMPARE(stats(0).charged, ==, true_used(0));
}
