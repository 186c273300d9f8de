/* Pages that outlive their exporter keep their bytes, and are charged to the importer until it
 * closes them. */
#include "pages.h"

#include <signal.h>

static int exporter(void) {
    CUipcMemHandle handle;
    use_device(0);
    CUdeviceptr block = alloc(LARGE);
    write_pattern(block, LARGE, 1);
    OK(cuIpcGetMemHandle(&handle, block));
    SEND(PARENT, handle);
    pause();
    return 1;
}

int main(void) {
    if (is_peer())
        return exporter();
    CUipcMemHandle handle;
    CUdeviceptr block;
    use_device(0);
    uint64_t alone = stats(0).charged;
    peer_t peer = start_peer(WITH_SHIM);
    RECEIVE(peer, handle);
    OK(cuIpcOpenMemHandle(&block, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    COMPARE(stats(0).charged, ==, alone);

    CHECK(kill(peer.pid, SIGKILL) == 0);
    EVENTUALLY(stats(0).charged == alone + LARGE);
    EVENTUALLY(OPTIONAL(cusim_used)(0) == alone + LARGE);
    CHECK(holds_pattern(block, LARGE, 1));
    OK(cuIpcCloseMemHandle(block));
    COMPARE(stats(0).charged, ==, alone);
    COMPARE(OPTIONAL(cusim_used)(0), ==, alone);
}
