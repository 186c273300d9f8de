/* The shim's messages, trace and ledger raise no signal when standard error is a closed pipe or no
 * file may grow, and take none that the program had pending. */
#include "test.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>

typedef enum { CLOSED_PIPE, FILE_SIZE_LIMIT } obstacle_t;

static void write_despite(obstacle_t obstacle, bool signal_is_pending) {
    int signal = obstacle == CLOSED_PIPE ? SIGPIPE : SIGXFSZ, ends[2];
    if (obstacle == CLOSED_PIPE) {
        CHECK(pipe(ends) == 0 && close(ends[0]) == 0);
    } else {
        ends[1] = memfd_create("stderr", 0);
    }
    dup2(ends[1], STDERR_FILENO);
    use_device(0);
    if (obstacle == FILE_SIZE_LIMIT)
        CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}) == 0);
    sigset_t signals;
    sigemptyset(&signals);
    if (signal_is_pending) {
        sigaddset(&signals, signal);
        pthread_sigmask(SIG_BLOCK, &signals, NULL);
        raise(signal);
    }
    /* Enough to fill the trace's buffer on this thread. */
    for (int i = 0; i < 2000; i++)
        OK(cuMemFree(alloc(SMALL)));
    CUdeviceptr block;
    alloc(LARGE);
    REFUSED(cuMemAlloc(&block, 2 * GIB));
    sigpending(&signals);
    COMPARE(sigismember(&signals, signal), ==, signal_is_pending);
}

int main(void) {
    for (int i = 0; i < 4; i++) {
        step("obstacle %d, pending %d", i / 2, i % 2);
        pid_t pid = fork();
        if (pid == 0) {
            write_despite(i / 2, i % 2);
            exit(0);
        }
        join_process(pid);
    }
}
