/* A long capture survives the housekeeper, a trim and a refusal, and its graph replays. */
#include "test.h"

int main(void) {
    CUgraph graph;
    CUdeviceptr refused;
    use_device(0);
    load_kernels();
    CUstream stream = create_stream();
    OK(cuMemFree(alloc(64 * MIB)));

    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    sleep_ms(2000);
    OPTIONAL(cuota_trim)(NULL);
    /* As PyTorch allocates during a capture. */
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    CUdeviceptr small = alloc(SMALL), large = alloc(LARGE);
    REFUSED(cuMemAlloc(&refused, 2 * GIB));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    launch_fill(small, SMALL, 1, stream);
    launch_fill(large, LARGE, 2, stream);
    OK(cuStreamEndCapture(stream, &graph));

    OK(launch_once(graph, stream));
    CHECK(holds_words(small, SMALL, 1));
    CHECK(holds_words(large, LARGE, 2));
    EVENTUALLY(stats(0).cached < LARGE);
    check_account(0);
}
