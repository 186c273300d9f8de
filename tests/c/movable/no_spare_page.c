/* At the limit with no page empty, the bytes wait on the host while their page goes. Without
 * host-backed pages, or room for them, the request is refused and nothing is lost. */
#include "pages.h"

int main(void) {
    use_device(0);
    CUdeviceptr block = alloc_in_sparse_page(PIECE, 1);
    CUmemGenericAllocationHandle ballast, wanted;
    CUmemAllocationProp on_device = physical_on(0);
    OK(cuMemCreate(&ballast, stats(0).limit - stats(0).charged, &on_device, 0));
    COMPARE(true_used(0), ==, stats(0).limit);

    /* This request is not pooled, so it cannot use the page's other pieces where they are. */
    size_t unused = 3 * PIECE;
    CUresult result = cuMemCreate(&wanted, unused, &on_device, 0);
    if (has_host_pages() && !getenv("CUOTA_HOST_MAX")) {
        OK(result);
        COMPARE(OPTIONAL(cusim_process_peak)(CUSIM_HOST, 0), ==, PIECE);
        COMPARE(stats(0).evicted, ==, 0);
    } else {
        REFUSED(result);
        COMPARE(stats(0).obstacle, ==, NO_ROOM);
        write_words(alloc(unused), unused, 2);
    }
    COMPARE(true_host_used(), ==, 0);
    CHECK(holds_pattern(block, PIECE, 1));
    check_limit_held(0, 0);
}
