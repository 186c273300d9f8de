/* Threads make every kind of call while another takes checkpoints. None is locked in. */
#include "common.h"
#include <stdatomic.h>

#define CHECKPOINTS 100

static atomic_int taken;

static void body(unsigned index) {
    CUstream stream = create_stream();
    CUdeviceptr block = alloc(SMALL);
    CUcontext context;
    uint32_t round = 0;
    write_pattern(block, SMALL, 0);
    for (double deadline = now_s() + 100; taken < CHECKPOINTS; CHECK(now_s() < deadline)) {
        if (index == 0) {
            CUresult result = suspend();
            if (stats(0).checkpoint_obstacle == NO_CHECKPOINT && !simulated())
                skip("cuota cannot use this driver's checkpoint");
            CHECK(result == CUDA_SUCCESS || stats(0).checkpoint_obstacle == BUSY);
            taken += result == CUDA_SUCCESS;
            EVENTUALLY(!stats(0).suspended);
            continue;
        }
        OK(cuCtxGetCurrent(&context));
        launch_increment(block, SMALL, stream);
        OK(cuStreamSynchronize(stream));
        OK(cuMemFree(alloc(index == 1 ? SMALL : MEDIUM)));
        round++;
        usleep(50);
    }
    CHECK(holds_pattern(block, SMALL, round));
}

int main(void) {
    use_device(0);
    load_kernels();
    CUdeviceptr block = outside_the_pool(PIECE);
    run_threads(4, body);
    CHECK(holds_pattern(block, PIECE, 1));
    check_account(0);
}
