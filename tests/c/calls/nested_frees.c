/* A free from within a driver call frees its block, and not the page that the block starts. */
#include "test.h"

static CUdeviceptr first;

static void free_at_once(void) {
    OK(cuMemFree(first));
}

static void free_in_stream_order(void) {
    OK(cuMemFreeAsync(first, NULL));
}

int main(void) {
    void (*frees[])(void) = {free_at_once, free_in_stream_order};
    void (*volatile * callback)(void) = dlsym(RTLD_DEFAULT, "profiler_callback");
    use_device(0);
    for (size_t i = 0; i < 2 * COUNT(frees); i++) {
        step("free %zu within a %s call", i / 2, i % 2 ? "hooked" : "gated");
        first = alloc(MEDIUM);
        CUdeviceptr second = alloc(MEDIUM);
        write_words(second, MEDIUM, 7);
        *callback = frees[i / 2];
        if (i % 2)
            free_bytes();
        else
            OK(cuMemsetD8(second, 7, 1));
        CHECK(*callback == NULL);
        CHECK_LIVE(0, MEDIUM);
        CHECK(holds_words(second, MEDIUM, 7));
        OK(cuMemFree(second));
        trim();
    }
    check_account(0);
}
