/* NVML's process list stalls every program on the machine. A neighbour's allocations do not make
 * this process ask for it again and again, and its own growth is still seen at once. */
#include "nvml_view.h"

static uint64_t lists(void) {
    return ((uint64_t (*)(void))nvml_function("cusim_process_lists"))();
}

static void launch_and_ask(void) {
    OK(launch("empty", NULL, NULL));
    OK(cuCtxSynchronize());
    free_bytes();
}

/* The lists asked for while the neighbour allocates `count` times. */
static uint64_t lists_beside(peer_t neighbour, int count, void (*work)(void)) {
    uint64_t before = lists();
    for (bool more = true; count-- > 0; sleep_ms(20)) {
        SEND(neighbour, more);
        RECEIVE(neighbour, more);
        if (work)
            work();
    }
    return lists() - before;
}

int main(void) {
    bool more;
    use_device(0);
    while (is_peer()) {
        RECEIVE(PARENT, more);
        if (!more)
            return 0;
        alloc(2 * MIB);
        SEND(PARENT, more);
    }
    peer_t neighbour = start_peer(WITHOUT_SHIM);
    load_kernels();
    CUdeviceptr out = alloc(4);

    step("idle");
    COMPARE(lists_beside(neighbour, 50, NULL), <=, 1);
    step("busy");
    COMPARE(lists_beside(neighbour, 100, launch_and_ask), <=, 5);

    step("growing");
    uint32_t pick = 5;
    OK(launch("big_stack", NULL, (void *[]){&out, &pick}));
    OK(cuCtxSynchronize());
    COMPARE(stats(0).charged, ==, true_used(0));
    CUmodule module;
    OK(load_heavy_module(&module, 32 * MIB));
    COMPARE(stats(0).charged, ==, true_used(0));
    more = false;
    SEND(neighbour, more);
    join_process(neighbour.pid);
}
