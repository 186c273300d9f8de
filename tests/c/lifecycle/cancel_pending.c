/* With a cancellation pending, every kind of call returns, and the thread is cancelled afterwards.
 * A thread that is cancelled inside the driver leaves the shim usable. */
#include "test.h"

#include <sys/wait.h>

enum { CHILD_STATUS = 7 };

static CUcontext context;
static CUdeviceptr block;
static bool all_returned;
static pid_t child;

static void *call_everything(void *unused) {
    pthread_cancel(pthread_self());
    CHECK(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2") && look_up("cuMemAlloc", 11080, 0));
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    /* The simulator's delay is a cancellation point, as a real driver's wait can be. */
    OPTIONAL(cusim_set_latency)("cuCtxSynchronize", 100);
    for (int round = 0; round < 2; round++)
        EACH (size, every_size)
            OK(cuMemFree(alloc(*size)));
    REFUSED(cuMemAlloc(&block, 2 * GIB));
    COMPARE(total_bytes(), ==, GIB);
    COMPARE(stats(0).refusals, ==, 1);
    trim();
    child = fork();
    if (child == 0)
        _exit(CHILD_STATUS);
    all_returned = true;
    pthread_testcancel();
    return unused;
}

static void free_block(void *unused) {
    (void)unused;
    OK(cuMemFree(block));
}

static void *end_in_the_driver(void *unused) {
    OK(cuCtxSetCurrent(context));
    block = alloc(LARGE);
    OK(cuMemsetD8(block, 0, 1));
    pthread_cleanup_push(free_block, NULL);
    pthread_cancel(pthread_self());
    for (;; pthread_testcancel())
        OK(cuMemsetD8(block, 0, 1));
    pthread_cleanup_pop(0);
    return unused;
}

static void *end_in_the_first_call(void *unused) {
    pthread_cancel(pthread_self());
    cuStreamQuery(NULL);
    return unused;
}

static void run_until_cancelled(void *(*body)(void *)) {
    pthread_t thread;
    void *result;
    CHECK(pthread_create(&thread, NULL, body, NULL) == 0 && pthread_join(thread, &result) == 0);
    CHECK(result == PTHREAD_CANCELED);
}

int main(void) {
    run_until_cancelled(call_everything);
    int status;
    CHECK(all_returned && waitpid(child, &status, 0) == child);
    COMPARE(status, ==, W_EXITCODE(CHILD_STATUS, 0));
    /* Until the housekeeper has started, launches take the slow way, which defers cancellation. */
    sleep_ms(100);
    run_until_cancelled(end_in_the_driver);
    const char *preloads = getenv("LD_PRELOAD");
    if (preloads && strstr(preloads, "libcancellable"))
        run_until_cancelled(end_in_the_first_call);
    OK(cuCtxSetCurrent(context));
    CHECK_LIVE(0, 0);
    EVENTUALLY((trim(), stats(0).cached == 0));
    check_account(0);
}
