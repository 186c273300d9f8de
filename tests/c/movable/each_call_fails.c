/* Each driver call of each kind of move fails in turn: once, and then with all that follow it, so
 * that the way back fails too. No byte is lost, and nothing leaks. */
#include "pages.h"

#define BLOCK MEDIUM

/* In one page with a gap between them, so that each move has two targets. */
static CUdeviceptr block, other;
static CUmemGenericAllocationHandle ballast;

static void with_room(void) {}

static void at_the_limit(void) {
    CUmemAllocationProp on_device = physical_on(0);
    trim();
    OK(cuMemCreate(&ballast, stats(0).limit - stats(0).charged, &on_device, 0));
}

static void suspended(void) {
    OK(suspend());
}

static const struct {
    const char *name;
    void (*prepare)(void);
    CUresult (*move)(void);
} MOVES[] = {
    {"compacting", with_room, compact},
    {"compacting through the host", at_the_limit, compact},
    {"suspending", with_room, suspend},
    {"resuming", suspended, resume},
};

static void clean_up(uint64_t at_start) {
    CHECK(holds_pattern(block, BLOCK, 8) && holds_pattern(other, BLOCK, 9));
    if (ballast)
        OK(cuMemRelease(ballast));
    ballast = 0;
    OK(cuMemFree(block));
    OK(cuMemFree(other));
    OK(resume());
    /* The housekeeper may be bringing back what a failure left on the host. */
    EVENTUALLY((trim(), true_used(0) == at_start && true_host_used() == 0));
    COMPARE(stats(0).evicted, ==, 0);
    check_account(0);
}

int main(void) {
    use_device(0);
    load_kernels();
    CUstream stream = create_stream();
    uint64_t at_start = true_used(0), count = setting("FAILURES", 1);
    EACH (kind, MOVES) {
        uint64_t nth = 0;
        for (bool struck = true; struck;) {
            step("%s, failing at call %lu", kind->name, ++nth);
            block = alloc_in_sparse_page(BLOCK, 7);
            CUdeviceptr gap = alloc(2 * PIECE);
            other = alloc(BLOCK);
            write_pattern(other, BLOCK, 9);
            OK(cuMemFree(gap));
            launch_increment(block, BLOCK, stream);
            kind->prepare();
            uint64_t failures = OPTIONAL(cusim_failures)();
            OPTIONAL(cusim_fail)("cu*", nth, count, 0);
            kind->move();
            OPTIONAL(cusim_fail_clear)();
            struck = OPTIONAL(cusim_failures)() > failures;
            OK(cuStreamSynchronize(stream));
            clean_up(at_start);
        }
        printf("%s: %lu calls\n", kind->name, nth - 1);
        COMPARE(nth, >, 2);
    }
    check_limit_held(0, 0);
}
