/* Two neighbouring blocks of each size are shared with another process, which sees the same bytes
 * and is not charged for them. */
#include "test.h"

static int importer(void) {
    use_device(0);
    size_t room = free_bytes();
    EACH (size, every_size) {
        step("importing %zu bytes", *size);
        CUipcMemHandle handles[2];
        CUdeviceptr blocks[2], base;
        RECEIVE(PARENT, handles);
        for (int i = 0; i < 2; i++) {
            OK(cuIpcOpenMemHandle(&blocks[i], handles[i], CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
            CHECK(holds_words(blocks[i], *size, 1 + i));
            OK(cuMemGetAddressRange(&base, NULL, blocks[i] + 100));
            COMPARE(base, ==, blocks[i]);
        }
        if (shimmed())
            NEAR(free_bytes(), room, simulated() ? 0 : 4 * MIB);
        OK(cuIpcCloseMemHandle(blocks[0]));
        write_words(blocks[1], *size, 3);
        OK(cuIpcCloseMemHandle(blocks[1]));
        CHECK(cuIpcCloseMemHandle(blocks[1]) != CUDA_SUCCESS);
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
        CUipcMemHandle handles[2];
        /* The first is never shared, so that no shared block starts its page. */
        CUdeviceptr blocks[] = {alloc(*size), alloc(*size), alloc(*size)};
        for (uint32_t i = 0; i < 3; i++)
            write_words(blocks[i], *size, i);
        OK(cuIpcGetMemHandle(&handles[0], blocks[1]));
        OK(cuIpcGetMemHandle(&handles[1], blocks[2]));
        SEND(peer, handles);
        meet(peer);
        CHECK(holds_words(blocks[0], *size, 0));
        CHECK(holds_words(blocks[1], *size, 1));
        CHECK(holds_words(blocks[2], *size, 3));
        EACH (block, blocks)
            OK(cuMemFree(*block));
    }
    join_process(peer.pid);
    trim();
    check_account(0);
}
