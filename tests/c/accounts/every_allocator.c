/* Each allocator is counted, is refused at the limit with out-of-memory, and works after a free. */
#include "allocators.h"

#define SIZE (64 * MIB)

static void pass_the_limit(const allocator_t *allocator, CUstream stream) {
    holding_t held[64];
    size_t count = 0, room = free_bytes();
    CUresult result;
    do {
        CHECK(count < COUNT(held));
        held[count] = (holding_t){.size = SIZE, .stream = stream};
        result = allocator->take(&held[count]);
    } while (result == CUDA_SUCCESS && ++count);
    REFUSED(result);
    COMPARE(count * SIZE, <=, room);
    /* A mipmap is a third larger than its first level. */
    COMPARE(free_bytes(), <, 2 * SIZE);
    COMPARE(count, >=, room / SIZE * 2 / 3);
    check_limit_held(0, overshoot_of(allocator, SIZE));
    if (simulated())
        COMPARE(true_used(0), <=, stats(0).limit);

    allocator->give_back(&held[0]);
    OK(allocator->take(&held[0]));
    while (count)
        allocator->give_back(&held[--count]);
    drop_caches(0);
    NEAR(free_bytes(), room, simulated() ? 0 : 32 * MIB);
    check_account(0);
}

int main(void) {
    use_device(0);
    need_attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
    CUstream stream = create_stream();
    EACH (allocator, allocators) {
        step("%s", allocator->name);
        /* The shim's cache must make way for every allocator. */
        fill_up(LARGE);
        free_filling();
        pass_the_limit(allocator, stream);
    }
}
