/* A program that unmaps memory of its own on an idle device never finds a relocation's copy there.
 */
#include "pages.h"

static void *move(void *unused) {
    relocate();
    return unused;
}

int main(void) {
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp on_device = physical_on(0);
    pthread_t thread;
    use_device(0);
    OK(cuMemCreate(&handle, PIECE, &on_device, 0));
    CUdeviceptr own = map_handle(handle, PIECE, 0), block = alloc_in_sparse_page(PIECE, 1);
    OPTIONAL(cusim_set_latency)("cuCtxSynchronize", 500000);
    uint64_t copies = driver_calls("cuMemcpyDtoD");
    CHECK(pthread_create(&thread, NULL, move, NULL) == 0);
    EVENTUALLY(driver_calls("cuMemcpyDtoD") > copies);
    sleep_ms(50);
    unmap(own, PIECE);
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK(holds_pattern(block, PIECE, 1));
}
