#include "nvml_view.h"
#include "probe.h"

/* The sum over all processes, because inside a container this one's number may not be listed. */
static long long listed_mib(nvmlDevice_t device, bool *own_pid) {
    nvmlProcessInfo_t processes[256];
    unsigned count = COUNT(processes);
    unsigned long long sum = 0;
    if (NVML(nvmlDeviceGetComputeRunningProcesses_v3)(device, &count, processes) != NVML_SUCCESS)
        skip("NVML lists no processes");
    *own_pid = false;
    for (unsigned i = 0; i < count; i++) {
        *own_pid |= processes[i].pid == (unsigned)getpid();
        if (processes[i].usedGpuMemory != (unsigned long long)NVML_VALUE_NOT_AVAILABLE)
            sum += processes[i].usedGpuMemory;
    }
    return (long long)(sum / MIB);
}

static void show_change(nvmlDevice_t device, const char *after) {
    static long long last_listed, last_used;
    bool own_pid;
    long long listed = listed_mib(device, &own_pid);
    long long used = (long long)(nvml_memory(device).used / MIB);
    printf("%-28s process list %+6lld MiB, device %+6lld MiB, own PID listed: %d\n", after,
           listed - last_listed, used - last_used, own_pid);
    last_listed = listed;
    last_used = used;
}

static void process_figure(void) {
    CUmodule module;
    CUdeviceptr managed;
    uint32_t pick = 1;
    OK(cuInit(0));
    nvmlDevice_t device = nvml_device(0);
    show_change(device, "cuInit");
    use_device(0);
    show_change(device, "a context");
    CUdeviceptr block = alloc(64 * MIB);
    show_change(device, "cuMemAlloc of 64 MiB");
    OK(load_heavy_module(&module, 64 * MIB));
    show_change(device, "a module of 64 MiB");
    load_kernels();
    OK(launch("big_stack", NULL, (void *[]){&block, &pick}));
    OK(cuCtxSynchronize());
    show_change(device, "a kernel with 4 KiB of stack");
    OK(cuMemAllocManaged(&managed, 64 * MIB, CU_MEM_ATTACH_GLOBAL));
    launch_fill(managed, 64 * MIB, 1, NULL);
    OK(cuCtxSynchronize());
    show_change(device, "64 MiB managed, touched");
    OK(cuMemAllocAsync(&block, MIB, NULL));
    OK(cuCtxSynchronize());
    show_change(device, "cuMemAllocAsync of 1 MiB");
}

static void exported_figure(void) {
    int descriptor;
    void *pinned;
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = physical_on(0);
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    use_device(0);
    nvmlDevice_t device = nvml_device(0);
    show_change(device, "a context");
    OK(cuMemCreate(&handle, 64 * MIB, &properties, 0));
    show_change(device, "cuMemCreate of 64 MiB");
    OK(cuMemExportToShareableHandle(&descriptor, handle, properties.requestedHandleTypes, 0));
    OK(cuMemRelease(handle));
    show_change(device, "exported and released");
    close(descriptor);
    show_change(device, "its descriptor closed");
    OK(cuMemAllocHost(&pinned, 64 * MIB));
    show_change(device, "64 MiB pinned on the host");
}

static void context_cost(void) {
    use_device(0);
    size_t before = free_bytes();
    create_context(0);
    double cost = (double)(before - free_bytes());
    double threads = (double)attribute_of(0, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
                     attribute_of(0, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    printf("%.0f MiB for %.0f resident threads: %.2f KiB each\n", cost / MIB, threads,
           cost / threads / KIB);
}

static void one_pointer_per_abi(void) {
    static const struct {
        const char *name, *symbol;
        int since;
    } functions[] = {
        {"cuMemAlloc", "cuMemAlloc_v2", 3020},         {"cuMemFree", "cuMemFree_v2", 3020},
        {"cuLaunchKernel", "cuLaunchKernel", 4000},    {"cuMemCreate", "cuMemCreate", 10020},
        {"cuMemAllocAsync", "cuMemAllocAsync", 11020}, {"cuCtxDestroy", "cuCtxDestroy_v2", 4000}};
    OK(cuInit(0));
    EACH (function, functions) {
        void *first = look_up(function->name, function->since, 0);
        int others = 0;
        for (int version = function->since; version <= driver_version(); version += 10)
            others += look_up(function->name, version, 0) != first;
        printf("%s: other pointers at %d versions; it is the exported symbol: %d\n", function->name,
               others, first == dlsym(RTLD_DEFAULT, function->symbol));
    }
}

int main(int argc, char **argv) {
    static const probe_t probes[] = {
        {"Does NVML's process list track contexts, modules and stack, but not managed memory?",
         process_figure},
        {"Does NVML's process list count exported or pinned memory?", exported_figure},
        {"Does a context cost about 2.1 KiB for each resident thread?", context_cost},
        {"Does cuGetProcAddress give one pointer for all versions of one ABI?",
         one_pointer_per_abi},
    };
    return run_probe(argc, argv, probes, COUNT(probes));
}
