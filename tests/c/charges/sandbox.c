/* Where NVML has one entry for a whole sandbox, a process is still charged only its own memory.
 * With SECOND, a program without cuota is there first. */
#include "test.h"

static void hold_and_check(size_t size) {
    alloc(size);
    free_bytes();
    if (shimmed())
        COMPARE(stats(0).charged, ==, true_used(0));
}

int main(void) {
    if (is_peer()) {
        use_device(0);
        hold_and_check(768 * MIB);
        meet(PARENT);
        meet(PARENT);
        return 0;
    }
    bool is_second = setting("SECOND", 0);
    if (!is_second)
        use_device(0);
    peer_t sibling = start_peer(is_second ? WITHOUT_SHIM : WITH_SHIM);
    meet(sibling);
    use_device(0);
    hold_and_check(512 * MIB);

    step("a module is still counted");
    CUmodule module;
    OK(load_heavy_module(&module, 128 * MIB));
    hold_and_check(LARGE);
    meet(sibling);
    join_process(sibling.pid);
}
