/* An exported block stays put, so it can be opened while the rest of its process is being moved. */
#include "pages.h"

static int importer(void) {
    CUipcMemHandle handle;
    CUdeviceptr block;
    use_device(0);
    RECEIVE(PARENT, handle);
    OK(cuIpcOpenMemHandle(&block, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    CHECK(holds_pattern(block, LARGE, 1));
    return 0;
}

static void *suspend_slowly(void *unused) {
    OPTIONAL(cusim_set_latency)("cuMemCreate", 60000000);
    suspend();
    return unused;
}

int main(void) {
    if (is_peer())
        return importer();
    CUipcMemHandle handle;
    pthread_t thread;
    use_device(0);
    peer_t peer = start_peer(WITH_SHIM);
    CUdeviceptr block = alloc(LARGE);
    write_pattern(block, LARGE, 1);
    OK(cuIpcGetMemHandle(&handle, block));
    alloc(64 * MIB);
    uint64_t before = driver_calls("cuMemCreate");
    CHECK(pthread_create(&thread, NULL, suspend_slowly, NULL) == 0);
    EVENTUALLY(driver_calls("cuMemCreate") > before);
    SEND(peer, handle);
    join_process(peer.pid);
    _exit(0);
}
