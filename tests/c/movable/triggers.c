/* Memory moves unasked only for a reason: a capture is about to begin, or the pool must grow with
 * the limit near.
 *
 * These pauses give up quickly on a loaded machine, and are not tried again until the pool has
 * changed. So each try starts afresh, and ends with a compaction that was asked for. */
#include "pages.h"

static bool moves_before_a_capture(CUstream stream) {
    CUdeviceptr block = alloc_in_sparse_page(PIECE, 1);
    cuota_stats_t before = stats(0);
    OK(cuMemFree(alloc(16 * PIECE)));
    sleep_ms(600);
    /* With room to spare, neither growth nor the housekeeper moves anything. */
    COMPARE(stats(0).pauses, ==, before.pauses);

    capture_increment(block, PIECE, stream);
    cuota_stats_t after = stats(0);
    bool has_moved = after.moved > before.moved;
    capture_increment(block, PIECE, stream);
    OK(compact());
    /* Nor is there a pause with nothing left to gain. */
    if (has_moved)
        COMPARE(stats(0).pauses, ==, after.pauses);
    CHECK(holds_pattern(block, PIECE, 1));
    OK(cuMemFree(block));
    return has_moved;
}

static bool moves_near_the_limit(void) {
    CUmemGenericAllocationHandle ballast;
    CUmemAllocationProp on_device = physical_on(0);
    trim();
    survivors_t survivors = fragment(64);
    trim();
    OK(cuMemCreate(&ballast, stats(0).limit - stats(0).charged - 12 * PIECE, &on_device, 0));
    uint64_t moved = stats(0).moved;
    /* Too large for the holes, but it would fit in the room without a move. */
    CUdeviceptr large = alloc(10 * PIECE);
    bool has_moved = stats(0).moved > moved;

    OK(cuMemRelease(ballast));
    OK(compact());
    check_survivors(&survivors);
    free_survivors(&survivors);
    OK(cuMemFree(large));
    return has_moved;
}

int main(void) {
    use_device(0);
    load_kernels();
    CUstream stream = create_stream();
    EVENTUALLY(moves_before_a_capture(stream));
    EVENTUALLY(moves_near_the_limit());
    check_limit_held(0, 0);
}
