/* A thread's first use of a device loads NVML, and so waits for a constructor to end. It must hold
 * nothing meanwhile that the constructor needs for the same device. */
#include "test.h"

static pthread_t other;

static void *start(void *unused) {
    CUcontext context;
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    return unused;
}

void while_loading(void) {
    CHECK(pthread_create(&other, NULL, start, NULL) == 0);
    sleep_ms(500);
    use_device(0);
    OK(cuMemFree(alloc(LARGE)));
}

int main(void) {
    OK(cuInit(0));
    CHECK(dlopen(getenv("PLUGIN"), RTLD_NOW));
    CHECK(pthread_join(other, NULL) == 0);
    COMPARE(total_bytes(), ==, 2 * GIB);
    check_account(0);
}
