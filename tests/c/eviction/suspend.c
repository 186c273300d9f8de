/* A suspension takes all pooled memory off the device. Resuming, or any use of the GPU, brings it
 * back at the same addresses. */
#include "pages.h"

static CUdeviceptr blocks[COUNT(every_size)];
static uint64_t without_pool;

static void by_request(void) {
    OK(resume());
}

static void by_launch(void) {
    OK(launch("empty", NULL, NULL));
}

static void by_copy(void) {
    CHECK(holds_pattern(blocks[0], SMALL, 1));
}

static void by_allocation(void) {
    OK(cuMemFree(alloc(LARGE)));
}

static void (*const WAKINGS[])(void) = {by_request, by_launch, by_copy, by_allocation};

static void suspend_all(void) {
    OK(suspend());
    CHECK(stats(0).suspended);
    COMPARE(stats(0).evicted, >=, SMALL + MEDIUM + LARGE);
    COMPARE(stats(0).charged, ==, stats(0).overhead);
    if (simulated()) {
        COMPARE(true_used(0), ==, without_pool);
        COMPARE(true_host_used(), ==, has_host_pages() ? stats(0).evicted : 0);
    }
}

static void check_nothing_is_on_the_host(void) {
    COMPARE(stats(0).evicted, ==, 0);
    if (simulated())
        COMPARE(true_host_used(), ==, 0);
    check_account(0);
}

int main(void) {
    use_device(0);
    load_kernels();
    without_pool = simulated() ? true_used(0) : 0;
    OK(resume());
    for (size_t i = 0; i < COUNT(blocks); i++) {
        blocks[i] = alloc(every_size[i]);
        write_pattern(blocks[i], every_size[i], i);
        launch_increment(blocks[i], every_size[i], NULL);
    }
    EACH (wake, WAKINGS) {
        step("waking %td", wake - WAKINGS);
        suspend_all();
        suspend_all();
        free_bytes();
        OK(cuCtxSynchronize());
        CHECK(stats(0).suspended);
        (*wake)();
        CHECK(!stats(0).suspended);
        check_nothing_is_on_the_host();
        for (size_t i = 0; i < COUNT(blocks); i++)
            CHECK(holds_pattern(blocks[i], every_size[i], i + 1));
    }

    step("freeing while suspended");
    suspend_all();
    uint64_t evicted = stats(0).evicted;
    OK(cuMemFree(blocks[2]));
    EVENTUALLY(stats(0).evicted < evicted);
    CHECK(holds_pattern(blocks[1], MEDIUM, 2));
    check_nothing_is_on_the_host();

    step("ending the context while suspended");
    OK(suspend());
    OK(cuDevicePrimaryCtxReset(0));
    use_device(0);
    write_words(alloc(SMALL), SMALL, 1);
    trim();
    check_nothing_is_on_the_host();
}
