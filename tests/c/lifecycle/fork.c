/* A child forked while other threads allocate neither deadlocks nor touches its parent's memory. */
#include "test.h"

static CUdeviceptr kept;
static _Atomic bool done;

static void child(void) {
    CUdeviceptr block;
    alarm(30);
    EACH (size, every_size)
        CHECK(cuMemAlloc(&block, *size) != CUDA_SUCCESS);
    CHECK(cuMemFree(kept) != CUDA_SUCCESS);
    if (shimmed())
        OPTIONAL(cuota_trim)(NULL);
    exit(0);
}

static void work(unsigned thread) {
    if (thread) {
        while (!done)
            OK(cuMemFree(alloc(every_size[thread - 1])));
        return;
    }
    for (int i = 0; i < 20; i++) {
        pid_t pid = fork();
        CHECK(pid >= 0);
        if (pid == 0)
            child();
        join_process(pid);
    }
    done = true;
}

int main(void) {
    use_device(0);
    kept = alloc(SMALL);
    write_words(kept, SMALL, 1);
    run_threads(1 + COUNT(every_size), work);
    CHECK(holds_words(kept, SMALL, 1));
    CHECK_LIVE(0, SMALL);
    check_account(0);
}
