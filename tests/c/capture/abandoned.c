/* A capture that fails to begin, is invalidated, or whose stream is destroyed is over: the shim
 * can wait and trim again. */
#include "test.h"

static void check_cache_can_go(const char *after) {
    step("after %s", after);
    OK(cuMemFree(alloc(GIB)));
    OK(cuMemFree(alloc(GIB + 256 * MIB)));
    trim();
    COMPARE(stats(0).cached, ==, 0);
}

int main(void) {
    CUgraph graph;
    use_device(0);
    CHECK(cuStreamBeginCapture(CU_STREAM_LEGACY, CU_STREAM_CAPTURE_MODE_GLOBAL) != CUDA_SUCCESS);
    check_cache_can_go("a capture that did not begin");

    CUstream stream = create_stream();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cuStreamSynchronize(stream) != CUDA_SUCCESS);
    CHECK(cuStreamEndCapture(stream, &graph) != CUDA_SUCCESS);
    check_cache_can_go("an invalidated capture");

    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuStreamDestroy(stream));
    check_cache_can_go("its stream was destroyed");
}
