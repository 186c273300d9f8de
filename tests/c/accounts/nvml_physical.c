/* With CUOTA_NVML=real, or with no limit, NVML shows what it shows without the shim. */
#include "nvml_view.h"

static void observe(void) {
    OK(cuInit(0));
    nvmlDevice_t device = nvml_device(0);
    nvmlMemory_v2_t second = {.version = nvmlMemory_v2};
    note("total %llu", nvml_memory(device).total);
    NVML_OK(NVML(nvmlDeviceGetMemoryInfo_v2)(device, &second));
    note("total %llu, reserved %llu", second.total, second.reserved);
}

int main(void) {
    return same_as_bare(observe);
}
