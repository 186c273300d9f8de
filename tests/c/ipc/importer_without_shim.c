/* In a process without the shim a block of the driver's own opens. Any other gives an error, never
 * other bytes. */
#include "test.h"

static int importer(void) {
    use_device(0);
    EACH (size, every_size) {
        CUipcMemHandle handle;
        CUdeviceptr block;
        RECEIVE(PARENT, handle);
        CUresult result = cuIpcOpenMemHandle(&block, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        if (result == CUDA_SUCCESS) {
            CHECK(holds_words(block, *size, 2));
            OK(cuIpcCloseMemHandle(block));
        }
        SEND(PARENT, result);
    }
    return 0;
}

int main(void) {
    if (is_peer())
        return importer();
    use_device(0);
    peer_t peer = start_peer(WITHOUT_SHIM);
    EACH (size, every_size) {
        step("%zu bytes", *size);
        CUipcMemHandle handle;
        CUresult opened;
        CUdeviceptr neighbour = alloc(*size), block = alloc(*size);
        write_words(neighbour, *size, 1);
        write_words(block, *size, 2);
        OK(cuIpcGetMemHandle(&handle, block));
        SEND(peer, handle);
        RECEIVE(peer, opened);
        bool drivers_own = !pooled() || (*size == LARGE && !movable());
        COMPARE(opened == CUDA_SUCCESS, ==, drivers_own);
    }
    join_process(peer.pid);
}
