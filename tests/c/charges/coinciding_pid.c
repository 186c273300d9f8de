/* A neighbour whose PID on the host is this process's PID in its container is not taken for it. */
#include "test.h"

#include <poll.h>

static int grow_until_told(void) {
    use_device(0);
    meet(PARENT);
    for (struct pollfd told = {.fd = STDIN_FILENO, .events = POLLIN}; poll(&told, 1, 40) == 0;)
        alloc(2 * MIB);
    alloc(GIB);
    meet(PARENT);
    meet(PARENT);
    return 0;
}

int main(void) {
    if (is_peer())
        return grow_until_told();
    peer_t neighbour = start_peer(WITHOUT_SHIM);
    char offset[16];
    snprintf(offset, sizeof offset, "%u", (unsigned)(getpid() - neighbour.pid));
    setenv("CUSIM_NVML_PID_OFFSET", offset, 1);
    meet(neighbour);
    use_device(0);
    meet(neighbour);
    COMPARE(stats(0).charged, ==, true_used(0));
    alloc(512 * MIB);
    meet(neighbour);
    join_process(neighbour.pid);
}
