/* A request waits for an endless kernel once, although both queued frees and relocation would like
 * it to end. Each wait lasts two seconds, so a second one cannot hide. */
#include "pages.h"

static double seconds_to_refuse(size_t size) {
    CUdeviceptr block;
    double start = now_s();
    REFUSED(cuMemAlloc(&block, size));
    return now_s() - start;
}

int main(void) {
    CUdeviceptr ordered;
    use_device(0);
    load_kernels();
    CUstream stream = create_stream();
    OK(cuMemAllocAsync(&ordered, LARGE, stream));
    fragment(64);
    trim();
    size_t size = free_bytes() - PIECE;
    volatile uint32_t *flag = begin_spin(stream);
    /* A stall that the scheduler adds does not come every time. */
    int slow = 0;
    while (slow < 3 && seconds_to_refuse(size) >= 4)
        slow++;
    end_spin(flag);
    COMPARE(slow, <, 3);
}
