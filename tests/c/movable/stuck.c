/* A kernel that never ends, or with BLOCKED a thread waiting for it inside the driver, costs one
 * bounded pause for each attempt to relocate. The attempt is abandoned, and a later one succeeds.
 */
#include "pages.h"

#include <stdatomic.h>

static volatile uint32_t *flag;
static CUstream spinning, ticking;
static CUdeviceptr block;
static atomic_int stalls, ticks;
static atomic_bool over;

static void wait_inside_the_driver(void) {
    uint32_t word;
    OK(cuMemcpyDtoHAsync(&word, block, sizeof word, spinning));
}

static void tick(void) {
    while (!over) {
        double start = now_s();
        OK(launch("empty", ticking, NULL));
        stalls += now_s() - start > 1.5;
        ticks++;
        sleep_ms(2);
    }
}

static void compact_in_vain(void) {
    EXPECT(CUDA_ERROR_NOT_READY, compact());
}

static void allocate_in_vain(void) {
    CUdeviceptr large;
    REFUSED(cuMemAlloc(&large, free_bytes() - PIECE));
}

static int stalls_during(void (*attempt)(void)) {
    stalls = 0;
    double start = now_s();
    attempt();
    CHECK(now_s() - start < 20);
    int seen = ticks;
    EVENTUALLY(ticks > seen + 1);
    COMPARE(stats(0).moved, ==, 0);
    COMPARE(stats(0).obstacle, ==, BUSY);
    return stalls;
}

static void try_to_move(void) {
    EVENTUALLY(ticks > 10);
    step("compacting");
    COMPARE(stalls_during(compact_in_vain), <=, 1);
    step("allocating");
    COMPARE(stalls_during(allocate_in_vain), <=, 1);
    over = true;
    end_spin(flag);
}

static void run(unsigned index) {
    static void (*const ROLES[])(void) = {try_to_move, tick, wait_inside_the_driver};
    ROLES[index]();
}

int main(void) {
    use_device(0);
    load_kernels();
    spinning = create_stream(), ticking = create_stream();
    survivors_t survivors = fragment(64);
    block = survivors.blocks[0];
    flag = begin_spin(spinning);
    run_threads(2 + setting("BLOCKED", 0), run);
    relocate();
    check_survivors(&survivors);
}
