/* Both of NVML's memory calls and its process lists tell the same story as CUDA. */
#include "nvml_view.h"

static void check_memory(nvmlDevice_t device) {
    nvmlMemory_t first = nvml_memory(device);
    COMPARE(first.total, ==, total_bytes());
    COMPARE(first.free, ==, free_bytes());
    COMPARE(first.free + first.used, ==, first.total);

    nvmlMemory_v2_t second = {.version = nvmlMemory_v2};
    NVML_OK(NVML(nvmlDeviceGetMemoryInfo_v2)(device, &second));
    COMPARE(second.version, ==, nvmlMemory_v2);
    COMPARE(second.total, ==, first.total);
    COMPARE(second.free, ==, first.free);
    COMPARE(second.used + second.reserved, ==, first.used);
    second.version = 0;
    CHECK(NVML(nvmlDeviceGetMemoryInfo_v2)(device, &second) != NVML_SUCCESS);
}

static void check_list(nvmlDevice_t device, const char *name, size_t entry_size) {
    nvmlReturn_t (*list)(nvmlDevice_t, unsigned *, void *) = nvml_function(name);
    nvmlProcessInfo_v2_t entries[256];
    unsigned count = 0;
    step("%s", name);
    nvmlReturn_t probed = list(device, &count, NULL);
    if (simulated())
        CHECK(probed == NVML_ERROR_INSUFFICIENT_SIZE && count >= 1);
    count = COUNT(entries);
    NVML_OK(list(device, &count, entries));
    for (unsigned i = 0; i < count; i++) {
        nvmlProcessInfo_v1_t entry;
        memcpy(&entry, (char *)entries + i * entry_size, sizeof entry);
        if (entry.pid == getpid() + setting("CUSIM_NVML_PID_OFFSET", 0)) {
            COMPARE(entry.usedGpuMemory, ==, total_bytes() - free_bytes());
            return;
        }
    }
    /* In a container the real NVML may list the host's process numbers, or none. */
    CHECK(!simulated());
}

int main(void) {
    use_device(0);
    nvmlDevice_t device = nvml_device(0);
    COMPARE(total_bytes(), ==, 2 * GIB);
    check_memory(device);
    alloc(256 * MIB);
    OK(cuMemFree(alloc(64 * MIB)));
    check_memory(device);
    check_list(device, "nvmlDeviceGetComputeRunningProcesses", sizeof(nvmlProcessInfo_v1_t));
    check_list(device, "nvmlDeviceGetComputeRunningProcesses_v2", sizeof(nvmlProcessInfo_v2_t));
    check_list(device, "nvmlDeviceGetComputeRunningProcesses_v3", sizeof(nvmlProcessInfo_v2_t));
}
