/* Each GPU keeps its own limit and usage, however CUDA_VISIBLE_DEVICES renumbers them.
 * LIMIT_OF_N is the limit expected for physical device N, in MiB. */
#include "nvml_view.h"

static size_t limit_of(int physical) {
    char name[32];
    snprintf(name, sizeof name, "LIMIT_OF_%d", physical);
    CHECK(getenv(name));
    return setting(name, 0) * MIB;
}

static nvmlMemory_t memory_at(int physical) {
    nvmlDevice_t device;
    NVML_OK(NVML(nvmlInit_v2)());
    NVML_OK(NVML(nvmlDeviceGetHandleByIndex_v2)(physical, &device));
    return nvml_memory(device);
}

int main(void) {
    int count;
    if (setting("NVML_FIRST", 0))
        for (int ordinal = 0, at; (at = OPTIONAL(cusim_physical_device)(ordinal)) >= 0; ordinal++)
            COMPARE(memory_at(at).total, ==, limit_of(at));
    OK(cuInit(0));
    OK(cuDeviceGetCount(&count));
    for (int ordinal = 0; ordinal < count; ordinal++) {
        int physical = OPTIONAL(cusim_physical_device)(ordinal);
        step("ordinal %d, device %d", ordinal, physical);
        use_device(ordinal);
        COMPARE(total_bytes(), ==, limit_of(physical));
        COMPARE(free_bytes(), ==, limit_of(physical) - true_used(ordinal));
        fill_up(LARGE);
        COMPARE(true_peak(ordinal), ==, limit_of(physical));
        COMPARE(memory_at(physical).total, ==, limit_of(physical));
        COMPARE(memory_at(physical).used, ==, limit_of(physical));
    }
}
