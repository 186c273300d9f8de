/* vLLM's custom all-reduce on two devices: capture, ask for the range's start, export that, open it
 * on the other device, and add the offset. With one device both ranks share it. */
#include "test.h"

typedef struct {
    CUipcMemHandle handle;
    size_t offset;
} buffer_t;

static void exchange(peer_t peer, uint32_t rank, size_t size) {
    CUgraph graph;
    CUstream stream = create_stream();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    CUdeviceptr other_tensors = alloc(size), tensor = alloc(size) + size / 2, base, theirs;
    launch_fill(other_tensors, size, 99, stream);
    launch_fill(tensor, size / 2, rank, stream);
    OK(cuStreamEndCapture(stream, &graph));

    buffer_t buffer;
    OK(cuPointerGetAttribute(&base, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, tensor));
    OK(cuIpcGetMemHandle(&buffer.handle, base));
    buffer.offset = tensor - base;
    SEND(peer, buffer);
    RECEIVE(peer, buffer);
    OK(cuIpcOpenMemHandle(&theirs, buffer.handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));

    OK(launch_once(graph, stream));
    meet(peer);
    CHECK(holds_words(theirs + buffer.offset, size / 2, 1 - rank));
    launch_fill(theirs + buffer.offset, size / 2, 10 + rank, stream);
    OK(cuStreamSynchronize(stream));
    OK(cuIpcCloseMemHandle(theirs));
    meet(peer);
    CHECK(holds_words(tensor, size / 2, 11 - rank));
    CHECK(holds_words(other_tensors, size, 99));
}

int main(void) {
    int rank = is_peer(), devices, peers = 0;
    OK(cuInit(0));
    OK(cuDeviceGetCount(&devices));
    if (devices > 1)
        OK(cuDeviceCanAccessPeer(&peers, 1, 0));
    CHECK(peers || devices == 1 || !simulated());
    use_device(peers ? rank : 0);
    load_kernels();
    peer_t peer = rank ? PARENT : start_peer(WITH_SHIM);
    EACH (size, every_size) {
        step("rank %d, %zu bytes", rank, *size);
        exchange(peer, rank, *size);
    }
    if (!rank)
        join_process(peer.pid);
}
