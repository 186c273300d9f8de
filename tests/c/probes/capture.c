#include "probe.h"

enum { ALLOC, IMPOSSIBLE, FREE, CREATE, MAP, SET_ACCESS, UNMAP, RELEASE, RECORD, INFO, CALLS };
static const char *const names[CALLS] = {
    "cuMemAlloc",       "impossible cuMemAlloc", "cuMemFree",  "cuMemCreate",
    "cuMemMap",         "cuMemSetAccess",        "cuMemUnmap", "cuMemRelease",
    "cuCtxRecordEvent", "cuMemGetInfo"};

static struct {
    int call;
    bool relax_thread;
    CUcontext context;
    CUevent event;
    size_t page;
    CUdeviceptr block, mapped, reserved;
    CUmemGenericAllocationHandle handle;
    CUresult result;
} trial;

static CUresult make_call(void) {
    CUmemAllocationProp properties = physical_on(0);
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READ};
    size_t available, total;
    switch (trial.call) {
    case ALLOC:
        return cuMemAlloc(&trial.block, SMALL);
    case IMPOSSIBLE:
        return cuMemAlloc(&trial.block, (size_t)1 << 60);
    case FREE:
        return cuMemFree(trial.block);
    case CREATE:
        return cuMemCreate(&trial.handle, trial.page, &properties, 0);
    case MAP:
        return cuMemMap(trial.reserved, trial.page, 0, trial.handle, 0);
    case SET_ACCESS:
        return cuMemSetAccess(trial.mapped, trial.page, &access, 1);
    case UNMAP:
        return cuMemUnmap(trial.mapped, trial.page);
    case RELEASE:
        return cuMemRelease(trial.handle);
    case RECORD:
        return driver_version() < 12050 ? CUDA_ERROR_NOT_SUPPORTED
                                        : cuCtxRecordEvent(trial.context, trial.event);
    default:
        return cuMemGetInfo(&available, &total);
    }
}

static void act(unsigned thread) {
    (void)thread;
    CUstreamCaptureMode mode =
        trial.relax_thread ? CU_STREAM_CAPTURE_MODE_RELAXED : CU_STREAM_CAPTURE_MODE_GLOBAL;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    trial.result = make_call();
    OK(cuThreadExchangeStreamCaptureMode(&mode));
}

/* What a trial allocates stays until the process ends: about 4 MiB each. */
static void run_trial(CUstream stream, CUstreamCaptureMode mode, bool other_thread) {
    CUgraph graph;
    trial.block = alloc(SMALL);
    trial.handle = create_handle(trial.page);
    trial.mapped = map_handle(trial.handle, trial.page, 0);
    OK(cuMemAddressReserve(&trial.reserved, trial.page, 0, 0, 0));
    OK(cuStreamBeginCapture(stream, mode));
    if (other_thread)
        run_threads(1, act);
    else
        act(0);
    CUresult ended = cuStreamEndCapture(stream, &graph);
    printf(" %3d%c", trial.result, ended == CUDA_SUCCESS ? ' ' : '!');
}

static void calls_under_capture(void) {
    trial.context = use_device(0);
    trial.page = granularity();
    OK(cuEventCreate(&trial.event, CU_EVENT_DISABLE_TIMING));
    CUstream stream = create_stream();
    puts("Results; ! marks a capture that was lost. G, T and R are a global, thread-local and\n"
         "relaxed capture, and G+ a global one with the calling thread relaxed.");
    printf("%-22s same thread          another thread\n", "");
    printf("%-22s   G    T    R    G+   G    T    R    G+\n", "");
    for (trial.call = 0; trial.call < CALLS; trial.call++) {
        printf("%-22s", names[trial.call]);
        for (int other_thread = 0; other_thread < 2; other_thread++)
            for (int column = 0; column < 4; column++) {
                trial.relax_thread = column == 3;
                run_trial(stream, column % 3, other_thread);
            }
        puts("");
    }
    puts("The shim assumes 900 from an impossible cuMemAlloc wherever a possible one gives it.");
}

int main(int argc, char **argv) {
    static const probe_t probes[] = {
        {"What do memory calls return under each capture mode?", calls_under_capture},
    };
    return run_probe(argc, argv, probes, COUNT(probes));
}
