/* A pool whose spare memory waits for another stream grows unannounced. The request is refused, and
 * so is the retry, which the pool could serve from that same growth. */
#include "test.h"

#define SIZE (768 * MIB)

int main(void) {
    CUdeviceptr block;
    use_device(0);
    load_kernels();
    CUstream held = create_stream(), other = create_stream();
    OK(cuMemAllocAsync(&block, SIZE, held));
    volatile uint32_t *flag = begin_spin(held);
    OK(cuMemFreeAsync(block, held));

    REFUSED(cuMemAllocAsync(&block, SIZE, other));
    REFUSED(cuMemAllocAsync(&block, SIZE, other));
    check_limit_held(0, SIZE);

    end_spin(flag);
    OK(cuCtxSynchronize());
    OK(cuMemAllocAsync(&block, SIZE, other));
    COMPARE(true_used(0), <=, GIB);
    check_account(0);
}
