/* Another thread, or another context, may free a block. Its owner's work is still waited for. */
#include "test.h"

static CUdeviceptr blocks[4][COUNT(every_size)];

static void take(unsigned thread) {
    for (size_t i = 0; i < COUNT(every_size); i++)
        blocks[thread][i] = alloc(every_size[i]);
}

static void free_the_next_threads(unsigned thread) {
    EACH (block, blocks[(thread + 1) % COUNT(blocks)])
        OK(cuMemFree(*block));
}

int main(void) {
    CUcontext owner = use_device(0), current;
    run_threads(COUNT(blocks), take);
    run_threads(COUNT(blocks), free_the_next_threads);

    load_kernels();
    CUstream stream = create_stream();
    CUcontext other = create_context(0);
    EACH (size, every_size) {
        OK(cuCtxSetCurrent(owner));
        CUdeviceptr block = alloc(*size);
        launch_spin_ms(50, stream);
        launch_fill(block, *size, 1, stream);
        OK(cuCtxSetCurrent(other));
        OK(cuMemFree(block));
        OK(cuCtxGetCurrent(&current));
        CHECK(current == other);

        OK(cuCtxSetCurrent(owner));
        block = alloc(*size);
        write_words(block, *size, 2);
        OK(cuCtxSynchronize());
        CHECK(holds_words(block, *size, 2));
        OK(cuMemFree(block));
    }
    CHECK_LIVE(0, 0);
}
