/* A context that is estimated at 420 MiB is allowed in 192, since a sibling's has measured 64. */
#include "test.h"

int main(void) {
    use_device(0);
    if (is_peer()) {
        COMPARE(stats(0).charged, ==, 64 * MIB);
        return 0;
    }
    alloc(256 * MIB);
    join_process(start_peer(WITH_SHIM).pid);
}
