/* Memory moves unasked only for a reason: a capture is about to begin, or the pool must grow with
 * the limit near. */
#include "pages.h"

int main(void) {
    use_device(0);
    load_kernels();
    CUstream stream = create_stream();
    CUdeviceptr first = alloc_in_sparse_page(PIECE, 1);

    step("with room to spare");
    OK(cuMemFree(alloc(16 * PIECE)));
    sleep_ms(600);
    COMPARE(stats(0).pauses, ==, 0);

    /* These pauses give up quickly, so a loaded machine may need several tries. */
    step("before a capture");
    EVENTUALLY(capture_increment(first, PIECE, stream) && stats(0).moved);

    step("with nothing left to gain");
    uint64_t pauses = stats(0).pauses;
    capture_increment(first, PIECE, stream);
    OK(compact());
    COMPARE(stats(0).pauses, ==, pauses);

    step("near the limit");
    CUmemGenericAllocationHandle ballast;
    CUmemAllocationProp on_device = physical_on(0);
    survivors_t survivors = fragment(64);
    trim();
    OK(cuMemCreate(&ballast, stats(0).limit - stats(0).charged - 12 * PIECE, &on_device, 0));
    uint64_t moved = stats(0).moved;
    /* Too large for the holes, but it would fit in the room without a move. */
    alloc(10 * PIECE);
    COMPARE(stats(0).moved, >, moved);
    CHECK(holds_pattern(first, PIECE, 1));
    check_survivors(&survivors);
    check_limit_held(0, 0);
}
