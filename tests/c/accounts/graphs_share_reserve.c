/* A graph that has run before is refused once another graph's allocation has taken its memory. */
#include "test.h"

#define SIZE (768 * MIB)

static CUgraphExec allocating(CUstream stream, CUdeviceptr *block, bool frees) {
    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(block, SIZE, stream));
    if (frees)
        OK(cuMemFreeAsync(*block, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    return executable;
}

static void run(CUgraphExec executable, CUstream stream) {
    OK(cuGraphLaunch(executable, stream));
    OK(cuStreamSynchronize(stream));
}

int main(void) {
    CUdeviceptr passing, lasting;
    use_device(0);
    CUstream stream = create_stream();
    CUgraphExec passes = allocating(stream, &passing, true);
    CUgraphExec lasts = allocating(stream, &lasting, false);
    run(passes, stream);
    run(passes, stream);
    run(lasts, stream);
    REFUSED(cuGraphLaunch(passes, stream));
    OK(cuMemFree(lasting));
    run(passes, stream);
    check_limit_held(0, 0);
}
