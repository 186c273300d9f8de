/* A constructor holds the loader's lock, and may wait for the gate. So nothing that the shim's
 * threads do, or the program's do under the shim's locks, may need the loader: here it stays
 * locked while they start, trim, contend and move memory. */
#include "pages.h"

static __typeof__(cuota_trim) *give_back;

static void contend(unsigned index) {
    for (int round = 0; round < 50; round++) {
        CUdeviceptr block = alloc(LARGE);
        write_words(block, SMALL, index);
        CHECK(holds_words(block, SMALL, index));
        OK(cuMemFree(block));
        give_back(NULL);
    }
}

void while_loading(void) {
    use_device(0);
    OK(cuMemFree(alloc(LARGE)));
    EVENTUALLY(stats(0).driver_frees > 0);
    give_back = OPTIONAL(cuota_trim);
    run_threads(4, contend);
    if (movable()) {
        CUdeviceptr block = alloc_in_sparse_page(MEDIUM, 1);
        relocate();
        OK(suspend());
        CHECK(holds_pattern(block, MEDIUM, 1));
    }
}

int main(void) {
    CHECK(dlopen(getenv("PLUGIN"), RTLD_NOW) && give_back);
    check_account(0);
}
