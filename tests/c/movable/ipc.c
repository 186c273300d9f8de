/* Blocks exported before and after a relocation are shared alike. A freed block's pages stay
 * charged to the exporter until the importer closes them or ends. */
#include "pages.h"

#include <signal.h>

static int importer(void) {
    CUipcMemHandle handles[2];
    CUdeviceptr blocks[2];
    use_device(0);
    load_kernels();
    for (int i = 0; i < 2; i++) {
        RECEIVE(PARENT, handles[i]);
        OK(cuIpcOpenMemHandle(&blocks[i], handles[i], CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
        meet(PARENT);
    }
    EACH (block, blocks)
        launch_increment(*block, PIECE, NULL);
    OK(cuCtxSynchronize());
    meet(PARENT);

    meet(PARENT);
    CHECK(holds_pattern(blocks[0], PIECE, 11) && holds_pattern(blocks[1], PIECE, 21));
    OK(cuIpcCloseMemHandle(blocks[0]));
    meet(PARENT);
    pause();
    return 1;
}

static void share(peer_t peer, CUdeviceptr block) {
    CUipcMemHandle handle;
    OK(cuIpcGetMemHandle(&handle, block));
    SEND(peer, handle);
    meet(peer);
}

static uint64_t pages_held(void) {
    trim();
    cuota_stats_t now = stats(0);
    return now.charged - now.overhead;
}

int main(void) {
    if (is_peer())
        return importer();
    use_device(0);
    peer_t peer = start_peer(WITH_SHIM);
    CUdeviceptr before = alloc_in_sparse_page(PIECE, 10), filler = alloc(3 * PIECE);
    CUdeviceptr after = alloc_in_sparse_page(PIECE, 20);
    OK(cuMemFree(filler));
    share(peer, before);
    relocate();
    share(peer, after);
    meet(peer);
    CHECK(holds_pattern(before, PIECE, 11) && holds_pattern(after, PIECE, 21));

    uint64_t held = pages_held();
    OK(cuMemFree(before));
    OK(cuMemFree(after));
    COMPARE(pages_held(), ==, held);
    /* A new block must not get the bytes that the importer still sees. */
    CUdeviceptr reuse = alloc(PIECE);
    write_words(reuse, PIECE, 0);
    OK(cuMemFree(reuse));
    meet(peer);
    meet(peer);
    EVENTUALLY(pages_held() == PIECE);
    CHECK(kill(peer.pid, SIGKILL) == 0);
    EVENTUALLY(pages_held() == 0);
    check_account(0);
}
