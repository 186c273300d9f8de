/* with_ucx MODULE: prints how many of 20 allocations and frees UCX heard of, and what 2 GiB gave.
 */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>

enum { ALLOCATED = 1 << 20, FREED = 1 << 21 };
typedef void handler_t(int kind, const CUdeviceptr *event, void *argument);
int ucm_set_event_handler(int kinds, int priority, handler_t *handler, void *argument);

static CUdeviceptr last_allocated, last_freed;

static void hear(int kind, const CUdeviceptr *event, void *argument) {
    (void)argument;
    *(kind == FREED ? &last_freed : &last_allocated) = *event;
}

int main(int count, char **words) {
    CUcontext context;
    CUdeviceptr block;
    if (count < 2 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) ||
        cuCtxSetCurrent(context) || !dlopen(words[1], RTLD_NOW) ||
        ucm_set_event_handler(ALLOCATED | FREED, 0, hear, NULL))
        return 1;
    int allocations = 0, frees = 0;
    for (int i = 0; i < 20; i++) {
        last_allocated = last_freed = 0;
        allocations += !cuMemAlloc(&block, i % 2 ? 512 : 5 << 20) && last_allocated == block;
        frees += !cuMemFree(block) && last_freed == block;
    }
    printf("%d %d %d\n", allocations, frees, cuMemAlloc(&block, 2UL << 30));
}
