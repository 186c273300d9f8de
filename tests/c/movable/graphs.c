/* Nothing moves during a capture, and a captured graph replays after its memory has moved. */
#include "pages.h"

int main(void) {
    CUgraph graph;
    CUgraphExec executable;
    use_device(0);
    load_kernels();
    CUstream stream = create_stream();
    /* The filler keeps the page full until the capture has begun. */
    CUdeviceptr source = alloc_in_sparse_page(PIECE, 1), target = alloc(PIECE);
    CUdeviceptr filler = alloc(2 * PIECE);

    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    launch_increment(source, PIECE, stream);
    OK(cuMemFree(filler));
    compact();
    EXPECT(CUDA_ERROR_NOT_READY, suspend());
    COMPARE(stats(0).obstacle, ==, CAPTURING);
    COMPARE(stats(0).moved, ==, 0);
    OK(cuMemcpyDtoDAsync(target, source, PIECE, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiate(&executable, graph, 0));

    OK(cuGraphLaunch(executable, stream));
    relocate();
    COMPARE(stats(0).obstacle, ==, NO_OBSTACLE);
    OK(cuGraphLaunch(executable, stream));
    OK(suspend());
    OK(cuGraphLaunch(executable, stream));
    OK(cuStreamSynchronize(stream));
    CHECK(holds_pattern(source, PIECE, 4) && holds_pattern(target, PIECE, 4));
}
