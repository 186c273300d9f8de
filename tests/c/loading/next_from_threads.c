/* Two preloaded libraries wrap getppid. Each must be given the next one, every time. */
#include "test.h"

#include <sys/syscall.h>

static void ask(unsigned thread) {
    (void)thread;
    pid_t wanted = (pid_t)syscall(SYS_getppid) + 11;
    for (int i = 0; i < 2000; i++) {
        COMPARE(getppid(), ==, wanted);
        CHECK(!dlsym(RTLD_NEXT, "no_such_function") && dlerror());
        CHECK(dlsym(RTLD_NEXT, "cuMemAlloc_v2") && !dlerror());
    }
}

int main(void) {
    run_threads(8, ask);
    use_device(0);
    run_threads(8, ask);
}
