/* Each driver call of a turn-taker's way out and back fails in turn: once, and then with all that
 * follow it. No byte is lost, the device leaks nothing, and the kept buffers do not grow. */
#include "pages.h"

int main(void) {
    use_device(0);
    load_kernels();
    CUdeviceptr block = alloc(2 * PIECE);
    write_pattern(block, 2 * PIECE, 0);
    uint64_t at_start = true_used(0), added = 0;
    for (unsigned kind = 0; kind < 4; kind++) {
        bool returns = kind & 1;
        uint64_t nth = 0, count = kind / 2;
        for (bool struck = true; struck;) {
            step("kind %u, failing at call %lu", kind, ++nth);
            launch_increment(block, 2 * PIECE, NULL);
            added++;
            if (returns)
                OK(suspend());
            uint64_t failures = OPTIONAL(cusim_failures)();
            OPTIONAL(cusim_fail)("cu*", nth, count, 0);
            returns ? resume() : suspend();
            OPTIONAL(cusim_fail_clear)();
            struck = OPTIONAL(cusim_failures)() > failures;
            CHECK(holds_pattern(block, 2 * PIECE, added));
            OK(resume());
            EVENTUALLY((trim(), true_used(0) == at_start));
            COMPARE(true_host_used(), <=, 4 * PIECE);
            check_account(0);
        }
        COMPARE(nth, >, 8);
    }
}
