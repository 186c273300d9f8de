#include "pages.h"

CUresult compact(void) {
    return OPTIONAL(cuota_compact)(NULL);
}

CUresult suspend(void) {
    return OPTIONAL(cuota_suspend)();
}

CUresult resume(void) {
    return OPTIONAL(cuota_resume)();
}

void checkpoint(void) {
    CUresult result = suspend();
    if (!simulated() && stats(0).checkpoint_obstacle == NO_CHECKPOINT)
        skip("cuota cannot use this driver's checkpoint");
    OK(result);
    CHECK(stats(0).suspended);
    COMPARE(stats(0).charged, ==, 0);
    if (simulated())
        COMPARE(OPTIONAL(cusim_process_used)(0, 0), ==, 0);
}

void relocate(void) {
    uint64_t moved = stats(0).moved;
    OK(compact());
    COMPARE(stats(0).moved, >, moved);
}

bool has_host_pages(void) {
    CUmemAllocationProp on_host = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                   .location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA};
    size_t granularity;
    return cuMemGetAllocationGranularity(&granularity, &on_host, 0) == CUDA_SUCCESS;
}

uint64_t true_host_used(void) {
    return OPTIONAL(cusim_process_used)(CUSIM_HOST, 0);
}

/* Adding to every word adds to the seed. The words stay far below 2^32, so sums do not wrap. */
uint32_t pattern_word(uint32_t seed, size_t index) {
    return seed + ((uint32_t)index * 0x9e3779b1U >> 8);
}

void write_pattern(CUdeviceptr block, size_t size, uint32_t seed) {
    uint32_t *words = malloc(size);
    CHECK(words);
    for (size_t i = 0; i < size / 4; i++)
        words[i] = pattern_word(seed, i);
    OK(cuMemcpyHtoD(block, words, size));
    OK(cuStreamSynchronize(NULL));
    free(words);
}

bool holds_pattern(CUdeviceptr block, size_t size, uint32_t seed) {
    uint32_t *words = malloc(size);
    CHECK(words);
    OK(cuMemcpyDtoH(words, block, size));
    size_t same = 0;
    while (same < size / 4 && words[same] == pattern_word(seed, same))
        same++;
    free(words);
    return same == size / 4;
}

survivors_t fragment(size_t pieces) {
    survivors_t survivors = {0};
    CUdeviceptr blocks[pieces];
    for (size_t i = 0; i < pieces; i++)
        blocks[i] = alloc(PIECE);
    for (size_t i = 0; i < pieces; i++) {
        if (i % 8 == 7) {
            write_pattern(blocks[i], PIECE, survivors.count);
            survivors.blocks[survivors.count++] = blocks[i];
        }
    }
    for (size_t i = 0; i < pieces; i++)
        if (i % 8 != 7)
            OK(cuMemFree(blocks[i]));
    return survivors;
}

void check_survivors(const survivors_t *survivors) {
    for (size_t i = 0; i < survivors->count; i++)
        CHECK(holds_pattern(survivors->blocks[i], PIECE, i));
}

void free_survivors(const survivors_t *survivors) {
    for (size_t i = 0; i < survivors->count; i++)
        OK(cuMemFree(survivors->blocks[i]));
}

/* A large request gets pages of four pieces or more, and the block then reuses the first. */
CUdeviceptr alloc_in_sparse_page(size_t size, uint32_t seed) {
    trim();
    OK(cuMemFree(alloc(4 * PIECE)));
    CUdeviceptr block = alloc(size);
    write_pattern(block, size, seed);
    return block;
}

void launch_increment(CUdeviceptr block, size_t size, CUstream stream) {
    uint64_t words = size / 4;
    uint32_t one = 1;
    OK(launch("add_constant", stream, (void *[]){&block, &words, &one}));
}

CUgraphExec capture_increment(CUdeviceptr block, size_t size, CUstream stream) {
    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    launch_increment(block, size, stream);
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiate(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    return executable;
}
