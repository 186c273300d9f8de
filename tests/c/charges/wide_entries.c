/* Drivers 535.43 to 535.98 write 32 bytes for each entry of a _v3 process list, and the tools made
 * for them read as much. */
#include "nvml_view.h"

int main(void) {
    use_device(0);
    if (!is_peer()) {
        alloc(100 * MIB);
        join_process(start_peer(WITH_SHIM).pid);
        return 0;
    }
    CUmodule module;
    OK(load_heavy_module(&module, 32 * MIB));
    check_account(0);

    nvmlProcessDetail_v1_t listed[4];
    unsigned count = COUNT(listed);
    NVML_OK(NVML(nvmlDeviceGetComputeRunningProcesses_v3)(nvml_device(0), &count, (void *)listed));
    COMPARE(count, ==, 2);
    COMPARE(listed[0].pid, ==, getppid());
    COMPARE(listed[0].usedGpuMemory, ==, 164 * MIB);
    COMPARE(listed[1].pid, ==, getpid());
    COMPARE(listed[1].usedGpuMemory, ==, true_used(0));
}
