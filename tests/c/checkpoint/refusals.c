/* What the driver cannot checkpoint is refused beforehand, with its cause, and nothing is harmed.
 */
#include "common.h"

static CUdeviceptr block;

static void check_refused(uint64_t obstacle) {
    suspend();
    if (!simulated() && stats(0).checkpoint_obstacle == NO_CHECKPOINT)
        skip("cuota cannot use this driver's checkpoint");
    COMPARE(stats(0).checkpoint_obstacle, ==, obstacle);
    CHECK(!stats(0).suspended && holds_pattern(block, LARGE, 1));
    if (simulated())
        COMPARE(driver_calls("cuCheckpointProcessCheckpoint"), ==, 0);
}

int main(void) {
    use_device(0);
    load_kernels();
    block = outside_the_pool(LARGE);
    CUstream stream = create_stream();

    step("a kernel that does not end");
    volatile uint32_t *flag = begin_spin(stream);
    EXPECT(CUDA_ERROR_NOT_READY, suspend());
    end_spin(flag);
    OK(cuStreamSynchronize(stream));
    CHECK(!stats(0).suspended);

    step("a capture");
    CUgraph graph;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    EXPECT(CUDA_ERROR_NOT_READY, suspend());
    OK(cuStreamEndCapture(stream, &graph));

    step("managed memory");
    CUdeviceptr managed;
    OK(cuMemAllocManaged(&managed, SMALL, CU_MEM_ATTACH_GLOBAL));
    check_refused(MANAGED);

    step("an event that is shared");
    CUevent event;
    CUipcEventHandle handle;
    OK(cuEventCreate(&event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
    OK(cuIpcGetEventHandle(&handle, event));
    check_refused(GUARDED);
}
