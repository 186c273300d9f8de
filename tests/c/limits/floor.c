/* The AIS_MINMEM variables leave memory free, as seen by a neighbour that holds half the device. */
#include "test.h"

static int neighbour(void) {
    use_device(0);
    alloc(total_bytes() / 2);
    for (int i = 0; i < 2; i++) {
        size_t figures[2] = {free_bytes(), total_bytes()};
        SEND(PARENT, figures);
        meet(PARENT);
    }
    return 0;
}

static size_t documented_floor(size_t available, size_t total) {
    if (getenv("AIS_MINMEM_FREE"))
        return setting("AIS_MINMEM_FREE", 0);
    size_t of_total = total / 100 * setting("AIS_MINMEM_PCT_TOTAL", 100);
    size_t of_free = available / 100 * setting("AIS_MINMEM_PCT_FREE", 200);
    return of_total < of_free ? of_total : of_free;
}

int main(void) {
    if (is_peer())
        return neighbour();
    size_t before[2], after[2];
    peer_t peer = start_peer(WITHOUT_SHIM);
    RECEIVE(peer, before);
    use_device(0);
    /* The memory that was free at first may or may not be counted without the context. */
    size_t lowest = documented_floor(before[0] - stats(0).overhead, before[1]);
    size_t highest = documented_floor(before[0], before[1]);
    size_t promised = free_bytes();

    record_messages();
    size_t got = fill_up(256 * MIB) * 256 * MIB;
    got += fill_up(LARGE) * LARGE;
    COMPARE(messages("AIS_MINMEM"), ==, 1);
    NEAR(got, promised, 2 * LARGE);
    COMPARE(free_bytes(), <, LARGE);
    meet(peer);
    RECEIVE(peer, after);
    COMPARE(after[0], >=, lowest);
    COMPARE(after[0], <=, highest + 2 * LARGE);
    meet(peer);
    join_process(peer.pid);
}
