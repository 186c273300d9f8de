/* Eight threads race for the last bytes: together they get what fits, and no more. */
#include "test.h"

static size_t got;

static void grab(unsigned thread) {
    (void)thread;
    CUdeviceptr block;
    CUresult result;
    while ((result = cuMemAlloc(&block, LARGE)) == CUDA_SUCCESS)
        __atomic_add_fetch(&got, LARGE, __ATOMIC_RELAXED);
    REFUSED(result);
}

int main(void) {
    use_device(0);
    size_t room = free_bytes();
    run_threads(8, grab);
    COMPARE(got, <=, room);
    COMPARE(got, >, room - 2 * LARGE);
    check_limit_held(0, 0);
}
