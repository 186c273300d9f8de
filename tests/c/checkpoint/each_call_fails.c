/* Each driver call of a checkpoint and of a restore fails in turn: once, and then with all that
 * follow it. No call blocks, no byte is lost, and nothing leaks. */
#include "common.h"

int main(void) {
    use_device(0);
    CUdeviceptr block = outside_the_pool(PIECE);
    for (unsigned kind = 0; kind < 4; kind++) {
        bool restores = kind & 1;
        uint64_t nth = 0, count = kind / 2;
        for (bool struck = true; struck;) {
            step("kind %u, failing at call %lu", kind, ++nth);
            if (restores)
                checkpoint();
            uint64_t failures = OPTIONAL(cusim_failures)();
            OPTIONAL(cusim_fail)("cu*", nth, count, 0);
            restores ? resume() : suspend();
            OPTIONAL(cusim_fail_clear)();
            struck = OPTIONAL(cusim_failures)() > failures;
            CHECK(holds_pattern(block, PIECE, 1));
            CHECK(!stats(0).suspended && stats(0).evicted == 0 && true_host_used() == 0);
            check_account(0);
        }
        COMPARE(nth, >, 3);
    }
}
