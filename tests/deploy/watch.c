/* watch: a monitor. It prints the MiB that NVML shows as used and in all on the first device, and
 * stays until its input ends. It never starts CUDA. */
#include <stdio.h>

enum { MIB_SHIFT = 20 };

struct memory {
    unsigned long long total, free, used;
};

int nvmlInit_v2(void);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device);
int nvmlDeviceGetMemoryInfo(void *device, struct memory *memory);

int main(void) {
    void *device = NULL;
    struct memory memory;
    if (nvmlInit_v2() || nvmlDeviceGetHandleByIndex_v2(0, &device) ||
        nvmlDeviceGetMemoryInfo(device, &memory)) {
        return 1;
    }
    printf("%llu %llu\n", memory.used >> MIB_SHIFT, memory.total >> MIB_SHIFT);
    fflush(stdout);
    while (getchar() != EOF) {
    }
    return 0;
}
