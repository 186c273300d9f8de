/* A monitor lists its container's processes by their PIDs there, even when no limit narrows the
 * GPU. */
#include "nvml_view.h"

int main(void) {
    if (!is_peer()) {
        use_device(0);
        alloc(500 * MIB);
        join_process(start_peer(WITH_SHIM).pid);
        return 0;
    }
    nvmlDevice_t device;
    nvmlProcessInfo_t listed[4];
    unsigned count = COUNT(listed);
    NVML_OK(NVML(nvmlInit_v2)());
    NVML_OK(NVML(nvmlDeviceGetHandleByIndex_v2)(0, &device));
    NVML_OK(NVML(nvmlDeviceGetComputeRunningProcesses_v3)(device, &count, listed));
    COMPARE(count, ==, 1);
    COMPARE(listed[0].pid, ==, getppid());
    COMPARE(listed[0].usedGpuMemory, ==, 564 * MIB);
}
