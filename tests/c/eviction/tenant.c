/* Obeys one order a line and answers each with one line, for the tests in tests/movable. */
#include "pages.h"

/* The last 8 bytes of a block receive its checksum. */
typedef struct {
    CUdeviceptr start;
    uint64_t words, sum;
} block_t;

static block_t blocks[64];
static size_t held;
static survivors_t survivors;

static CUresult hold(uint64_t mib) {
    block_t block = {.words = mib * MIB / 4 - 2};
    CUresult result = cuMemAlloc(&block.start, mib * MIB);
    if (result == CUDA_SUCCESS) {
        uint32_t seed = getpid() + held;
        write_pattern(block.start, block.words * 4, seed);
        for (uint64_t i = 0; i < block.words; i++)
            block.sum += (i + 1) * pattern_word(seed, i);
        CHECK(held < COUNT(blocks));
        blocks[held++] = block;
    }
    return result;
}

/* Adds 1 to every word, and fails the process if a checksum is then wrong. */
static CUresult work(void) {
    for (block_t *block = blocks; block < blocks + held; block++) {
        CUdeviceptr result = block->start + block->words * 4;
        uint64_t sum;
        CUresult woken = cuMemsetD32(result, 0, 2);
        if (woken != CUDA_SUCCESS)
            return woken;
        launch_increment(block->start, block->words * 4, NULL);
        block->sum += block->words * (block->words + 1) / 2;
        OK(launch("checksum", NULL, (void *[]){&block->start, &block->words, &result}));
        OK(cuMemcpyDtoH(&sum, result, sizeof sum));
        COMPARE(sum, ==, block->sum);
    }
    check_survivors(&survivors);
    return CUDA_SUCCESS;
}

static CUresult release(void) {
    while (held)
        OK(cuMemFree(blocks[--held].start));
    trim();
    return CUDA_SUCCESS;
}

static CUresult export_last(void) {
    CUipcMemHandle handle;
    return cuIpcGetMemHandle(&handle, blocks[held - 1].start);
}

static CUresult begin_capture(void) {
    return cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_RELAXED);
}

static CUresult end_capture(void) {
    CUgraph graph;
    return cuStreamEndCapture(CU_STREAM_PER_THREAD, &graph);
}

/* Answers twice: at once, and when other threads have made that many calls that move memory. */
static CUresult watch(uint64_t calls) {
    const char *names = "cuMemCreate,cuMemMap,cuMemSetAccess,cuMemcpy*,cuMemUnmap,cuMemRelease";
    uint64_t goal = driver_calls(names) + calls;
    puts(result_name(CUDA_SUCCESS));
    for (double deadline = now_s() + 30; driver_calls(names) < goal; usleep(200))
        CHECK(now_s() < deadline);
    return CUDA_SUCCESS;
}

static void show(void) {
    cuota_stats_t now = stats(0);
    printf("{\"moved\": %lu, \"evicted\": %lu, \"suspended\": %lu, \"charged\": %lu, "
           "\"on_device\": %lu, \"device_used\": %lu, \"host_used\": %lu}\n",
           now.moved, now.evicted, now.suspended, now.charged, true_used(0),
           OPTIONAL(cusim_used)(0), OPTIONAL(cusim_used)(CUSIM_HOST));
}

static CUresult obey(const char *order, uint64_t number) {
    if (strcmp(order, "hold") == 0)
        return hold(number);
    if (strcmp(order, "watch") == 0)
        return watch(number);
    if (strcmp(order, "fragment") == 0) {
        survivors = fragment(number);
        return CUDA_SUCCESS;
    }
    static const struct {
        const char *name;
        CUresult (*act)(void);
    } PLAIN[] = {{"work", work},
                 {"release", release},
                 {"export", export_last},
                 {"begin_capture", begin_capture},
                 {"end_capture", end_capture},
                 {"suspend", suspend},
                 {"resume", resume}};
    EACH (plain, PLAIN)
        if (strcmp(order, plain->name) == 0)
            return plain->act();
    FAIL("no order is called %s", order);
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    use_device(0);
    load_kernels();
    printf("%d\n", getpid());
    for (char line[80]; fgets(line, sizeof line, stdin);) {
        char *rest = line, *order = strsep(&rest, " \n");
        if (strcmp(order, "show") == 0)
            show();
        else
            puts(result_name(obey(order, rest ? strtoull(rest, NULL, 10) : 0)));
    }
}
