/* The handle of a freed block never shows the bytes of whatever is allocated next. */
#include "test.h"

static int importer(void) {
    use_device(0);
    EACH (size, every_size) {
        CUipcMemHandle handle;
        CUdeviceptr block;
        step("%zu bytes", *size);
        RECEIVE(PARENT, handle);
        CHECK(cuIpcOpenMemHandle(&block, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) !=
              CUDA_SUCCESS);
        meet(PARENT);
    }
    return 0;
}

int main(void) {
    if (is_peer())
        return importer();
    use_device(0);
    peer_t peer = start_peer(WITH_SHIM);
    EACH (size, every_size) {
        CUipcMemHandle stale, fresh;
        CUdeviceptr block = alloc(*size);
        OK(cuIpcGetMemHandle(&stale, block));
        OK(cuMemFree(block));
        /* Importers cache what they have opened by handle. */
        OK(cuIpcGetMemHandle(&fresh, alloc(*size)));
        CHECK(memcmp(&stale, &fresh, sizeof stale) != 0);
        SEND(peer, stale);
        meet(peer);
    }
    join_process(peer.pid);
}
