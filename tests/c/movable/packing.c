/* Blocks of 1.25 MiB are packed, where the plain driver rounds each to 2 MiB. Device 1 is as large
 * as the limit, and shows that. */
#include "pages.h"

#define BLOCK (1280 * KIB)

int main(void) {
    if (is_peer()) {
        use_device(1);
        COMPARE(fill_up(BLOCK), ==, 512);
        return 0;
    }
    join_process(start_peer(WITHOUT_SHIM).pid);
    use_device(0);
    size_t blocks = fill_up(BLOCK);
    printf("%zu blocks fit\n", blocks);
    COMPARE(blocks, >=, 780);
    check_limit_held(0, 0);
}
