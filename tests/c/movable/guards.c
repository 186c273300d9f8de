/* A page stays put once anything outside the process may know its physical address, while other
 * pages still move. The guard ends with its block. */
#include "pages.h"

static void export_for_ipc(CUdeviceptr block) {
    CUipcMemHandle handle;
    OK(cuIpcGetMemHandle(&handle, block));
}

static void prepare_for_rdma(CUdeviceptr block) {
    unsigned on = 1;
    OK(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
}

static void export_as_dma_buf(CUdeviceptr block) {
    int descriptor;
    need_attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
    OK(cuMemGetHandleForAddressRange(&descriptor, block, PIECE, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD,
                                     0));
    close(descriptor);
}

static void (*const GUARDS[])(CUdeviceptr) = {export_for_ipc, prepare_for_rdma, export_as_dma_buf};

int main(void) {
    use_device(0);
    EACH (guard, GUARDS) {
        step("guard %td", guard - GUARDS);
        CUdeviceptr guarded = alloc_in_sparse_page(PIECE, 1), neighbour = alloc(PIECE);
        CUdeviceptr filler = alloc(2 * PIECE), elsewhere = alloc_in_sparse_page(PIECE, 3);
        write_pattern(neighbour, PIECE, 2);
        OK(cuMemFree(filler));
        (*guard)(guarded);

        uint64_t moved = stats(0).moved;
        compact();
        COMPARE(stats(0).moved - moved, ==, PIECE);
        COMPARE(stats(0).obstacle, ==, GUARDED);
        OK(suspend());
        COMPARE(stats(0).evicted, ==, PIECE);
        OK(resume());
        CHECK(holds_pattern(guarded, PIECE, 1));

        OK(cuMemFree(guarded));
        relocate();
        COMPARE(stats(0).obstacle, ==, NO_OBSTACLE);
        CHECK(holds_pattern(neighbour, PIECE, 2) && holds_pattern(elsewhere, PIECE, 3));
        OK(cuMemFree(neighbour));
        OK(cuMemFree(elsewhere));
    }
}
