/* A job for tests/replay to record. It holds memory from every allocator at once on device 0, and
 * one block on device 1. */
#include "allocators.h"

int main(void) {
    use_device(1);
    alloc(64 * MIB);
    use_device(0);
    CUstream stream = create_stream();
    holding_t holdings[COUNT(allocators)];
    for (size_t i = 0; i < COUNT(allocators); i++) {
        holdings[i] = (holding_t){.size = 64 * MIB, .stream = stream};
        step("%s", allocators[i].name);
        OK(allocators[i].take(&holdings[i]));
    }
    for (size_t i = 0; i < COUNT(allocators); i++)
        allocators[i].give_back(&holdings[i]);
}
