/* The shim sets no signal handler, mask or umask, and its thread takes none of the program's
 * signals. */
#include "test.h"

#include <signal.h>
#include <sys/stat.h>

static void observe(void) {
    sigset_t signals;
    umask(0027);
    /* Blocked only after any thread has started, which therefore does not inherit the mask. */
    use_device(0);
    EACH (size, every_size)
        OK(cuMemFree(alloc(*size)));
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    if (simulated()) {
        int received;
        kill(getpid(), SIGUSR1);
        sleep_ms(100);
        CHECK(sigwait(&signals, &received) == 0);
    }

    note("umask %o", umask(0));
    pthread_sigmask(SIG_BLOCK, NULL, &signals);
    for (int number = 1; number < SIGRTMAX; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        note("signal %d: default %d, blocked %d", number, action.sa_handler == SIG_DFL,
             sigismember(&signals, number));
    }
}

int main(void) {
    return same_as_bare(observe);
}
