/* On a full device, a launch that grows the stacks gets the memory that the cache is holding. */
#include "test.h"

int main(void) {
    uint32_t pick = 7;
    use_device(0);
    load_kernels();
    CUdeviceptr out = alloc(SMALL);
    /* So that the launch below is not the first, and takes the fast path. */
    launch_fill(out, SMALL, 0, NULL);
    CHECK(fill_up(LARGE) > 0);
    free_filling();
    OK(launch("big_stack", NULL, (void *[]){&out, &pick}));
    OK(cuCtxSynchronize());
    CHECK(holds_words(out, sizeof pick, pick));
}
