/* With another interposer preloaded nothing recurses, and nothing is charged twice. */
#include "test.h"

int main(void) {
    const int *calls = dlsym(RTLD_DEFAULT, "interposer_calls");
    CHECK(calls);
    use_device(0);
    uint64_t before = stats(0).charged;
    CUdeviceptr block = alloc(GIB), refused;
    CHECK_LIVE(0, GIB);
    NEAR(stats(0).charged, before + GIB, 4 * MIB);
    check_account(0);
    REFUSED(cuMemAlloc(&refused, GIB));
    OK(cuMemFree(block));
    CHECK_LIVE(0, 0);
    if (setting("INTERPOSER_IS_FIRST", 0))
        COMPARE(*calls, ==, 3);
    trim();
    check_account(0);
}
