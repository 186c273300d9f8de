/* A program that forbids membarrier after cuInit still has its cache trimmed and reclaimed. */
#include "test.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static void deny_membarrier_to_all_threads(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) == 0);
}

static void await_idle_trim(void) {
    OK(cuMemFree(alloc(LARGE)));
    EVENTUALLY(stats(0).cached == 0);
}

int main(void) {
    use_device(0);
    /* The housekeeper has started to rely on membarrier by the time that it first trims. */
    await_idle_trim();
    deny_membarrier_to_all_threads();
    await_idle_trim();

    OK(cuMemFree(alloc(128 * MIB)));
    CUmemGenericAllocationHandle unpooled;
    CUmemAllocationProp on_device = physical_on(0);
    OK(cuMemCreate(&unpooled, 128 * MIB, &on_device, 0));
}
