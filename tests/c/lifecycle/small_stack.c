/* First calls, every allocator, refusals and the C API work on a thread with a 32 KiB stack. The
 * program prints how much of it they and the driver used. */
#include "allocators.h"
#include "nvml_view.h"

#include <sys/mman.h>

enum { STACK = 32 << 10, GUARD = 1 << 20, UNTOUCHED = 0xa5 };

static void *call_everything(void *unused) {
    CHECK(look_up("cuMemAlloc", 11080, 0));
    nvmlDevice_t monitored;
    NVML_OK(NVML(nvmlInit_v2)());
    NVML_OK(NVML(nvmlDeviceGetHandleByIndex_v2)(0, &monitored));
    COMPARE(nvml_memory(monitored).total, ==, GIB);
    use_device(0);
    CUstream stream = create_stream();
    CUdeviceptr blocks[COUNT(every_size)], refused;
    CUipcMemHandle handle;
    for (size_t i = 0; i < COUNT(every_size); i++)
        write_words(blocks[i] = alloc(every_size[i]), SMALL, i);
    EACH (allocator, allocators) {
        holding_t holding = {.size = LARGE, .stream = stream};
        step("%s", allocator->name);
        OK(allocator->take(&holding));
        allocator->give_back(&holding);
    }
    step("refusals");
    REFUSED(cuMemAlloc(&refused, 1024 * GIB));
    CHECK(fill_up(8 * LARGE) > 0);
    free_filling();
    step("the C API");
    COMPARE(total_bytes(), ==, stats(0).limit);
    OK(OPTIONAL(cuota_class_stats)(0, 0, &(cuota_class_stats_t){0}, sizeof(cuota_class_stats_t)));
    OPTIONAL(cuota_compact)(NULL);
    if (movable())
        OK(OPTIONAL(cuota_suspend)());
    for (size_t i = 0; i < COUNT(every_size); i++)
        CHECK(holds_words(blocks[i], SMALL, i));
    OK(cuIpcGetMemHandle(&handle, blocks[0]));
    EACH (block, blocks)
        OK(cuMemFree(*block));
    OK(cuDevicePrimaryCtxReset(0));
    return unused;
}

int main(void) {
    size_t size = setting("STACK_BYTES", STACK), untouched = 0;
    unsigned char *guard = mmap(NULL, GUARD + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned char *stack = guard + GUARD;
    CHECK(guard != MAP_FAILED && mprotect(stack, size, PROT_READ | PROT_WRITE) == 0);
    memset(stack, UNTOUCHED, size);
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (pthread_attr_setstack(&attributes, stack, size) != 0)
        skip("this machine's smallest stack is larger");
    CHECK(pthread_create(&thread, &attributes, call_everything, NULL) == 0);
    pthread_join(thread, NULL);
    while (stack[untouched] == UNTOUCHED)
        untouched++;
    printf("%zu bytes of the stack were used\n", size - untouched);
}
