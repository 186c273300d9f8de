/* A pool that has grown to 4,096 pages of one piece merges some before it grows further. */
#include "pages.h"

enum { PAGES = 4096, SAMPLE = 16 };

static CUdeviceptr blocks[PAGES], ballast[PAGES];

int main(void) {
    use_device(0);
    CUmemGenericAllocationHandle spare;
    CUmemAllocationProp on_device = physical_on(0);
    size_t pitch;
    /* Pitched memory is not pooled. Freeing it piece by piece leaves room for no larger page. */
    EACH (piece, ballast)
        OK(cuMemAllocPitch(piece, &pitch, PIECE / 2, 2, 4));
    OK(cuMemCreate(&spare, free_bytes(), &on_device, 0));
    for (size_t i = 0; i < PAGES; i++) {
        OK(cuMemFree(ballast[i]));
        blocks[i] = alloc(PIECE);
        if (i % SAMPLE == 0)
            write_pattern(blocks[i], SMALL, i);
    }
    COMPARE(stats(0).moved, ==, 0);
    OK(cuMemRelease(spare));

    uint64_t released = driver_calls("cuMemRelease"), created = driver_calls("cuMemCreate");
    alloc(PIECE);
    COMPARE(stats(0).moved, >, 0);
    COMPARE(driver_calls("cuMemRelease") - released, >, driver_calls("cuMemCreate") - created);
    for (size_t i = 0; i < PAGES; i += SAMPLE)
        CHECK(holds_pattern(blocks[i], SMALL, i));
    check_limit_held(0, 0);
    check_account(0);
}
