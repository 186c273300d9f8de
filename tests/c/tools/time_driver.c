/* Prints "what<TAB>microseconds" for the bare driver's calls on which cuota's design depends: the
 * median of as many tries as the first argument says. With a second argument, it times the driver's
 * checkpoint, which gets a process of its own because a failure can leave the process broken. */
#include "nvml_view.h"

enum { MOST_TRIES = 101 };

typedef struct {
    const char *call;
    double seconds[MOST_TRIES];
    size_t count;
} series_t;

static series_t all_series[16];
static size_t tries;

static void record(const char *call, double seconds) {
    series_t *series = all_series;
    while (series->call && strcmp(series->call, call) != 0)
        series++;
    series->call = call;
    series->seconds[series->count++] = seconds;
}

#define TIME_AS(name, statement)                                                                   \
    do {                                                                                           \
        double start_ = now_s();                                                                   \
        statement;                                                                                 \
        record(name, now_s() - start_);                                                            \
    } while (0)
#define TIME(function, ...) TIME_AS(#function, OK(function(__VA_ARGS__)))

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Prints what has been recorded, and forgets it. */
static void report(const char *what, size_t size) {
    for (series_t *series = all_series; series->call; series++) {
        qsort(series->seconds, series->count, sizeof(double), ascending);
        printf("%s", series->call);
        if (size)
            printf(", %zu MiB %s", size / MIB, what);
        printf("\t%.1f\n", series->seconds[series->count / 2] * 1e6);
    }
    memset(all_series, 0, sizeof all_series);
}

static void time_blocks(size_t size) {
    CUdeviceptr block;
    for (size_t i = 0; i < tries; i++) {
        TIME(cuMemAlloc, &block, size);
        TIME(cuMemFree, block);
    }
    report("on the device", size);
}

static void time_pages(size_t size, CUmemAllocationProp properties, const char *where) {
    CUdeviceptr range;
    CUmemGenericAllocationHandle page;
    CUmemAccessDesc access = {physical_on(0).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (cuMemCreate(&page, size, &properties, 0) != CUDA_SUCCESS)
        return;
    OK(cuMemRelease(page));
    OK(cuMemAddressReserve(&range, size, 0, 0, 0));
    for (size_t i = 0; i < tries; i++) {
        TIME(cuMemCreate, &page, size, &properties, 0);
        TIME(cuMemMap, range, size, 0, page, 0);
        TIME(cuMemSetAccess, range, size, &access, 1);
        TIME(cuMemUnmap, range, size);
        TIME(cuMemRelease, page);
    }
    OK(cuMemAddressFree(range, size));
    report(where, size);
}

static void pass_fence(CUcontext context, CUevent fence) {
    OK(cuCtxRecordEvent(context, fence));
    while (cuEventQuery(fence) == CUDA_ERROR_NOT_READY) {
    }
}

static void time_queries(CUcontext context) {
    CUevent fence;
    nvmlProcessInfo_t processes[256];
    nvmlDevice_t device = nvml_device(0);
    __auto_type list_processes = NVML(nvmlDeviceGetComputeRunningProcesses_v3);
    OK(cuEventCreate(&fence, CU_EVENT_DISABLE_TIMING));
    for (size_t i = 0; i < tries; i++) {
        size_t free, total;
        unsigned count = COUNT(processes);
        TIME(cuMemGetInfo, &free, &total);
        TIME_AS("cuCtxSynchronize, idle", OK(cuCtxSynchronize()));
        if (driver_version() >= 12050)
            TIME_AS("cuCtxRecordEvent until it has passed, idle", pass_fence(context, fence));
        TIME_AS("NVML's process list", NVML_OK(list_processes(device, &count, processes)));
    }
    report("", 0);
}

static void time_checkpoint(size_t size) {
    need_driver(12080);
    CUdeviceptr block = alloc(size);
    write_words(block, size, 7);
    OK(cuCtxSynchronize());
    CUprocessState state;
    if (cuCheckpointProcessGetState(getpid(), &state) == CUDA_ERROR_NOT_SUPPORTED)
        skip("the driver has no checkpoint");
    TIME(cuCheckpointProcessLock, getpid(), NULL);
    TIME(cuCheckpointProcessCheckpoint, getpid(), NULL);
    TIME(cuCheckpointProcessRestore, getpid(), NULL);
    TIME(cuCheckpointProcessUnlock, getpid(), NULL);
    CHECK(holds_words(block, size, 7));
    OK(cuMemFree(block));
    report("and a context", size);
}

int main(int argc, char **argv) {
    static const size_t sizes[] = {2 * MIB, 128 * MIB};
    CHECK(argc >= 2);
    tries = strtoul(argv[1], NULL, 10);
    CHECK(tries >= 1 && tries <= MOST_TRIES);
    setvbuf(stdout, NULL, _IOLBF, 0);
    CUcontext context = use_device(0);
    if (argc > 2) {
        time_checkpoint(2 * MIB);
        time_checkpoint(GIB);
        return 0;
    }
    CUmemAllocationProp on_host = physical_on(0);
    on_host.location = (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_HOST_NUMA};
    EACH (size, sizes) {
        time_blocks(*size);
        time_pages(*size, physical_on(0), "on the device");
        time_pages(*size, on_host, "on the host");
    }
    time_queries(context);
}
