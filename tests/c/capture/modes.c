/* Under each capture mode, from the capturing thread and from another, allocating and freeing
 * give the driver's answer and have its effect on the capture. */
#include "test.h"

static const CUstreamCaptureMode modes[] = {CU_STREAM_CAPTURE_MODE_GLOBAL,
                                            CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
                                            CU_STREAM_CAPTURE_MODE_RELAXED};
enum { ALLOCATE, FREE, FREE_IN_STREAM, ASK, ACTIONS };

static struct {
    int action;
    size_t size;
    CUstreamCaptureMode thread_mode;
    CUstream stream;
    CUdeviceptr block, extra;
} trial;

static void act(unsigned thread) {
    (void)thread;
    size_t available, total;
    CUstreamCaptureMode mode = trial.thread_mode;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    if (trial.action == ALLOCATE && NOTE(cuMemAlloc(&trial.extra, trial.size)) != CUDA_SUCCESS)
        trial.extra = 0;
    if (trial.action == FREE && NOTE(cuMemFree(trial.block)) == CUDA_SUCCESS)
        trial.block = 0;
    if (trial.action == FREE_IN_STREAM &&
        NOTE(cuMemFreeAsync(trial.block, trial.stream)) == CUDA_SUCCESS)
        trial.block = 0;
    if (trial.action == ASK)
        NOTE(cuMemGetInfo(&available, &total));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    COMPARE(mode, ==, trial.thread_mode);
}

static void run_trial(CUstreamCaptureMode capture_mode, bool other_thread) {
    CUgraph graph;
    note("capture mode %d, thread mode %d, other thread %d, %zu bytes", capture_mode,
         trial.thread_mode, other_thread, trial.size);
    trial.block = alloc(trial.size);
    trial.extra = 0;
    OK(cuMemFree(alloc(trial.size)));
    OK(cuStreamBeginCapture(trial.stream, capture_mode));
    if (other_thread)
        run_threads(1, act);
    else
        act(0);
    if (NOTE(cuStreamEndCapture(trial.stream, &graph)) == CUDA_SUCCESS)
        OK(cuGraphDestroy(graph));
    OK(cuMemFree(trial.block));
    OK(cuMemFree(trial.extra));
}

static void observe(void) {
    use_device(0);
    trial.stream = create_stream();
    for (trial.action = 0; trial.action < ACTIONS; trial.action++)
        EACH (size, every_size)
            EACH (thread_mode, modes)
                EACH (capture_mode, modes) {
                    trial.size = *size;
                    trial.thread_mode = *thread_mode;
                    run_trial(*capture_mode, false);
                    run_trial(*capture_mode, true);
                }
    trim();
    CHECK_LIVE(0, 0);
    check_account(0);
}

int main(void) {
    return same_as_bare(observe);
}
