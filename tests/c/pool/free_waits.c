/* A block that is freed under pending work is not handed out until that work has finished. */
#include "test.h"

int main(void) {
    use_device(0);
    if (!pooled() && !simulated())
        skip("the real driver does not promise to wait");
    load_kernels();
    CUstream stream = create_stream();
    EACH (size, every_size) {
        step("%zu bytes", *size);
        CUdeviceptr neighbour = alloc(*size), block = alloc(*size);
        launch_spin_ms(100, stream);
        launch_fill(block, *size, 1, stream);
        OK(cuMemFree(block));
        if (!deferred())
            OK(cuStreamQuery(stream));
        CUdeviceptr next = alloc(*size);
        write_words(next, *size, 2);
        OK(cuCtxSynchronize());
        CHECK(holds_words(next, *size, 2));
        OK(cuMemFree(next));
        OK(cuMemFree(neighbour));
    }
}
