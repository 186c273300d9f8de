/* Frees arrive from thread-local destructors, exit handlers and static destructors, while a thread
 * still allocates. */
#include "test.h"

enum { THREAD_END, EARLY_HANDLER, LATE_HANDLER, DESTRUCTOR, MOMENTS };
static CUdeviceptr blocks[MOMENTS][COUNT(every_size)];
static CUcontext context;

static void free_at(int moment) {
    step("moment %d", moment);
    EACH (block, blocks[moment]) {
        CUresult result = cuMemFree(*block);
        if (result != CUDA_ERROR_DEINITIALIZED)
            OK(result);
    }
}

static void at_thread_end(void *unused) {
    (void)unused;
    free_at(THREAD_END);
}

static void early_handler(void) {
    free_at(EARLY_HANDLER);
}

static void late_handler(void) {
    free_at(LATE_HANDLER);
}

__attribute__((destructor)) static void destructor(void) {
    free_at(DESTRUCTOR);
}

static void short_lived(unsigned thread) {
    (void)thread;
    pthread_key_t key;
    OK(cuMemFree(alloc(SMALL)));
    pthread_key_create(&key, at_thread_end);
    pthread_setspecific(key, &context);
}

static void *churn(void *unused) {
    CUdeviceptr block;
    cuCtxSetCurrent(context);
    while (cuMemAlloc(&block, SMALL) == CUDA_SUCCESS && cuMemFree(block) == CUDA_SUCCESS)
        continue;
    return unused;
}

int main(void) {
    /* Registered before anything of the driver's or the shim's, so it runs after them. */
    atexit(late_handler);
    context = use_device(0);
    EACH (moment, blocks)
        for (size_t i = 0; i < COUNT(every_size); i++)
            (*moment)[i] = alloc(every_size[i]);
    atexit(early_handler);
    run_threads(1, short_lived);
    /* The real driver itself does not promise to survive calls that race with exit. */
    pthread_t thread;
    if (simulated())
        CHECK(pthread_create(&thread, NULL, churn, NULL) == 0);
    sleep_ms(20);
}
