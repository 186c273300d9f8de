/* Deferred frees before and during a capture, enough to call for a fence, leave the capture
 * intact. Their memory comes back after it. */
#include "pages.h"

static CUdeviceptr blocks[1024];

static void free_half(unsigned half) {
    for (size_t i = half; i < COUNT(blocks); i += 2)
        OK(cuMemFree(blocks[i]));
}

static void free_second_half(unsigned thread) {
    free_half(1 + thread);
}

int main(void) {
    CUgraph graph;
    use_device(0);
    load_kernels();
    CUstream stream = create_stream(), other = create_stream();
    CUdeviceptr kept = alloc(PIECE);
    write_pattern(kept, PIECE, 1);
    EACH (block, blocks) {
        *block = alloc(64 * KIB);
        launch_fill(*block, SMALL, 1, other);
    }
    free_half(0);

    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    launch_increment(kept, PIECE, stream);
    run_threads(1, free_second_half);
    /* Long enough for the housekeeper to look. */
    sleep_ms(600);
    OK(cuStreamEndCapture(stream, &graph));
    OK(launch_once(graph, stream));
    CHECK(holds_pattern(kept, PIECE, 2));
    EVENTUALLY(stats(0).charged - stats(0).overhead < 32 * MIB);
    check_account(0);
}
