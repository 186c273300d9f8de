/* The workload of the allocation benchmarks: replace a random live block with one whose size is
 * log-uniform from 512 B to 128 KiB. */
#ifndef CHURN_H
#define CHURN_H

#include "bench.h"
#include <math.h>

enum allocator { CUDA, GLIBC };
/* Too many sizes for a branch predictor to learn. */
enum { SIZES = 1 << 16 };

static uint32_t sizes[SIZES];

struct churn {
    CUdeviceptr *blocks;
    uint32_t live;
    uint32_t turn;
    uint64_t random;
};

static inline uint32_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 32);
}

static inline void draw_sizes(void) {
    uint64_t state = 1;
    for (int index = 0; index < SIZES; index++)
        sizes[index] = (uint32_t)exp2(9 + 8 * ldexp(next_random(&state), -32));
}

static inline CUdeviceptr take(enum allocator allocator, uint32_t turn) {
    CUdeviceptr block = 0;
    if (allocator == CUDA)
        OK(cuMemAlloc(&block, sizes[turn % SIZES]));
    else
        block = (uintptr_t)malloc(sizes[turn % SIZES]);
    return block;
}

static inline void give(enum allocator allocator, CUdeviceptr block) {
    if (allocator == CUDA)
        OK(cuMemFree(block));
    else
        free((void *)(uintptr_t)block); // NOLINT(performance-no-int-to-ptr): it came from malloc
}

static inline struct churn start_churn(enum allocator allocator, uint32_t live) {
    MUST(live >= 1 && live <= 10000000);
    struct churn churn = {calloc(live, sizeof(CUdeviceptr)), live, 0, 2};
    MUST(churn.blocks);
    while (churn.turn < live) {
        churn.blocks[churn.turn] = take(allocator, churn.turn);
        churn.turn++;
    }
    return churn;
}

/* Returns nanoseconds a pair. */
static inline double run_churn(enum allocator allocator, struct churn *churn, uint32_t pairs) {
    double began = now_ns();
    for (uint32_t pair = 0; pair < pairs; pair++) {
        uint64_t index = (uint64_t)next_random(&churn->random) * churn->live >> 32;
        give(allocator, churn->blocks[index]);
        churn->blocks[index] = take(allocator, churn->turn++);
    }
    return (now_ns() - began) / pairs;
}

#endif
