/* On a driver without fences, a thread of the shim's waits for the context before a capture. One
 * that is slow to reach the driver must not ruin the capture. */
#include "pages.h"

int main(void) {
    CUgraph graph;
    use_device(0);
    load_kernels();
    CUstream stream = create_stream();
    CUdeviceptr block = alloc_in_sparse_page(PIECE, 1);
    uint64_t waits = driver_calls("cuCtxSynchronize");
    OPTIONAL(cusim_set_latency)("cuCtxSynchronize", 100000);
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    sleep_ms(300);
    COMPARE(driver_calls("cuCtxSynchronize"), >, waits);
    launch_increment(block, PIECE, stream);
    OK(cuStreamEndCapture(stream, &graph));
}
