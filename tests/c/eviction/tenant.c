/* Obeys one order a line and answers each with one line, for the tests in tests/movable. */
#include "pages.h"
#include <poll.h>
#include <signal.h>

#define MOVING_CALLS                                                                               \
    "cuMemCreate,cuMemMap,cuMemSetAccess,cuMemcpy*,cuMemUnmap,cuMemRelease,cuCheckpoint*"

/* The last 8 bytes of a block receive its checksum. */
typedef struct {
    CUdeviceptr start;
    uint64_t words, sum;
} block_t;

static block_t blocks[64];
static size_t held;
static survivors_t survivors;

/* A pitched block is the driver's own, in no pool. */
static CUresult hold(uint64_t mib, bool pitched) {
    block_t block = {.words = mib * MIB / 4 - 2};
    size_t pitch;
    CUresult result = pitched ? cuMemAllocPitch(&block.start, &pitch, MIB, mib, 4)
                              : cuMemAlloc(&block.start, mib * MIB);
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

/* Answers twice: after one round of work, and when the next order has ended the rounds. */
static CUresult keep_busy(void) {
    CUresult result = work();
    puts(result_name(result));
    struct pollfd orders = {.fd = STDIN_FILENO, .events = POLLIN};
    while (result == CUDA_SUCCESS && poll(&orders, 1, 1) == 0)
        result = work();
    return result;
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
    uint64_t goal = driver_calls(MOVING_CALLS) + calls;
    puts(result_name(CUDA_SUCCESS));
    for (double deadline = now_s() + 30; driver_calls(MOVING_CALLS) < goal; usleep(200))
        CHECK(now_s() < deadline);
    return CUDA_SUCCESS;
}

static void *send_signal(void *order) {
    uint64_t goal = *(uint64_t *)order / 100;
    while (driver_calls(MOVING_CALLS) < goal)
        usleep(100);
    kill(getpid(), (int)(*(uint64_t *)order % 100));
    return NULL;
}

/* Sends itself signal `order % 100` once it has made `order / 100` more calls that move memory. */
static CUresult signal_after(uint64_t order) {
    static uint64_t absolute;
    absolute = order + 100 * driver_calls(MOVING_CALLS);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, send_signal, &absolute) == 0);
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
        return hold(number, false);
    if (strcmp(order, "pitched") == 0)
        return hold(number, true);
    if (strcmp(order, "signal_after") == 0)
        return signal_after(number);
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
                 {"busy", keep_busy},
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
        else if (strcmp(order, "told") == 0)
            printf("%zu %zu\n", free_bytes() / MIB, total_bytes() / MIB);
        else
            puts(result_name(obey(order, rest ? strtoull(rest, NULL, 10) : 0)));
    }
}
