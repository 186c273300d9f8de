/* What the tests of relocation and eviction share. All of it acts on device 0. */
#ifndef PAGES_H
#define PAGES_H

#include "test.h"

/* The least that the movable pool maps, moves or gives back. */
#define PIECE (2 * MIB)

/* The values of cuota_stats_t.obstacle. */
enum {
    NO_OBSTACLE,
    NOT_MOVABLE,
    CAPTURING,
    BUSY,
    GUARDED,
    PINNING_LIBRARY,
    UNKNOWN_ENTRY_POINT,
    NO_ROOM,
    UNIFIED_MEMORY,
    DRIVER_ERROR,
    NO_CHECKPOINT,
    MANAGED,
    PROFILER
};

CUresult compact(void);
CUresult suspend(void);
CUresult resume(void);
/* Compacts, which must succeed and move something. */
void relocate(void);
/* Suspends with the driver's checkpoint, and skips the test where there is none. */
void checkpoint(void);
/* Whether a program can run from pages on the host. */
bool has_host_pages(void);
/* Needs the simulator: this process's pinned host memory and host-backed pages. */
uint64_t true_host_used(void);

/* Unlike one repeated word, this shows bytes that have moved within their block. */
uint32_t pattern_word(uint32_t seed, size_t index);
void write_pattern(CUdeviceptr block, size_t size, uint32_t seed);
bool holds_pattern(CUdeviceptr block, size_t size, uint32_t seed);

/* Blocks of one piece each. Each holds the pattern of its index. */
typedef struct {
    CUdeviceptr blocks[512];
    size_t count;
} survivors_t;
/* Allocates that many pieces, and frees seven in eight. */
survivors_t fragment(size_t pieces);
void check_survivors(const survivors_t *survivors);
void free_survivors(const survivors_t *survivors);
/* A block that holds the pattern of `seed`, in a page that is mostly unused. */
CUdeviceptr alloc_in_sparse_page(size_t size, uint32_t seed);

/* Captures a graph that adds 1 to each word of the block. */
CUgraphExec capture_increment(CUdeviceptr block, size_t size, CUstream stream);
void launch_increment(CUdeviceptr block, size_t size, CUstream stream);

#endif
