/* Blocks of every size are aligned, apart from each other, and keep their bytes among churn. */
#include "test.h"

enum { SLOTS = 64, ROUNDS = 400 };

static void churn(unsigned thread) {
    struct {
        CUdeviceptr address;
        size_t size;
        uint32_t value;
    } blocks[SLOTS] = {0};
    uint64_t seed = thread;
    for (unsigned round = 0; round < ROUNDS + SLOTS; round++) {
        __typeof__(&*blocks) block =
            &blocks[round < ROUNDS ? random_below(&seed, SLOTS) : round - ROUNDS];
        if (block->address) {
            CHECK(holds_words(block->address, block->size, block->value));
            OK(cuMemFree(block->address));
        }
        if (round >= ROUNDS)
            continue;
        block->size = 4 * random_size(&seed, 19);
        block->address = alloc(block->size);
        block->value = thread << 16 | round;
        COMPARE(block->address % 512, ==, 0);
        write_words(block->address, block->size, block->value);
    }
}

int main(void) {
    use_device(0);
    run_threads(4, churn);
    CHECK_LIVE(0, 0);
    trim();
    check_account(0);
}
