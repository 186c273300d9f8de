/* Eight threads launch, copy and capture on blocks that a ninth keeps relocating, RELOCATIONS
 * times. Every other attempt has one or two of its driver calls fail, each call in turn. */
#include "pages.h"

#include <stdatomic.h>

enum { WORKERS = 8, WINDOW = 16 << 10, STEPS_PER_BLOCK = 12 };

/* The workers make none of these calls themselves, so only their allocations and frees can fail. */
static const char RELOCATION_CALLS[] =
    "cuMemCreate,cuMemMap,cuMemSetAccess,cuMemUnmap,cuMemRelease,cuMemcpyDtoD_v2,"
    "cuCtxSynchronize,cuCtxRecordEvent,cuEventQuery";

static atomic_bool finished;
static atomic_ulong steps_taken;

/* Only a window of each block is used, which keeps the simulated kernels quick. */
typedef struct {
    CUdeviceptr block, window;
    uint32_t seed;
    CUgraphExec increment;
} tenant_t;

static CUdeviceptr insist_on_block(size_t size) {
    CUdeviceptr block;
    EVENTUALLY(cuMemAlloc(&block, size) == CUDA_SUCCESS);
    return block;
}

static void insist_on_free(CUdeviceptr block) {
    EVENTUALLY(cuMemFree(block) == CUDA_SUCCESS);
}

static tenant_t move_in(uint64_t *random) {
    bool is_slot = random_below(random, 4) == 0;
    size_t slack = 512 * random_below(random, is_slot ? 128 : 4096);
    insist_on_free(insist_on_block(3 * PIECE));
    tenant_t tenant = {.block = insist_on_block(WINDOW + slack)};
    tenant.window = tenant.block + (random_below(random, 2) ? slack : 0);
    return tenant;
}

static void move_out(tenant_t *tenant) {
    if (tenant->increment)
        OK(cuGraphExecDestroy(tenant->increment));
    insist_on_free(tenant->block);
}

static void upload(tenant_t *tenant, uint32_t seed, CUstream stream) {
    uint32_t words[WINDOW / 4];
    for (size_t i = 0; i < COUNT(words); i++)
        words[i] = pattern_word(seed, i);
    OK(cuMemcpyHtoDAsync(tenant->window, words, WINDOW, stream));
    OK(cuStreamSynchronize(stream));
    tenant->seed = seed;
}

static void verify(const tenant_t *tenant, CUstream stream) {
    uint32_t words[WINDOW / 4];
    OK(cuMemcpyDtoHAsync(words, tenant->window, WINDOW, stream));
    OK(cuStreamSynchronize(stream));
    for (size_t i = 0; i < COUNT(words); i++)
        COMPARE(words[i], ==, pattern_word(tenant->seed, i));
}

static void take_step(tenant_t *tenant, const tenant_t *other, uint64_t *random, CUstream stream) {
    switch (random_below(random, 8)) {
    case 0:
        verify(tenant, stream);
        break;
    case 1:
        verify(tenant, stream);
        OK(cuMemcpyDtoDAsync(tenant->window, other->window, WINDOW, stream));
        tenant->seed = other->seed;
        break;
    case 2:
        if (!tenant->increment)
            tenant->increment = capture_increment(tenant->window, WINDOW, stream);
        OK(cuGraphLaunch(tenant->increment, stream));
        tenant->seed++;
        break;
    default:
        launch_increment(tenant->window, WINDOW, stream);
        tenant->seed++;
    }
}

static void work(unsigned index) {
    uint64_t random = setting("SEED", 1) * 1000 + index;
    CUstream stream = create_stream();
    tenant_t tenants[2];
    EACH (tenant, tenants) {
        *tenant = move_in(&random);
        upload(tenant, random_below(&random, 1 << 20), stream);
    }
    for (uint64_t steps = 1; !finished; steps++, steps_taken++) {
        size_t which = random_below(&random, 2);
        tenant_t *tenant = &tenants[which];
        step("thread %u, step %lu", index, steps);
        if (steps % STEPS_PER_BLOCK == 0) {
            verify(tenant, stream);
            move_out(tenant);
            *tenant = move_in(&random);
            upload(tenant, random_below(&random, 1 << 20), stream);
        }
        take_step(tenant, &tenants[!which], &random, stream);
        /* With work pending, which a relocation must wait for. */
        usleep(random_below(&random, 1500));
    }
    EACH (tenant, tenants) {
        verify(tenant, stream);
        move_out(tenant);
    }
}

/* Returns whether the failure struck. */
static bool compact_failing_at(uint64_t nth, uint64_t count) {
    uint64_t failures = OPTIONAL(cusim_failures)();
    OPTIONAL(cusim_fail)(RELOCATION_CALLS, nth, count, 0);
    compact();
    OPTIONAL(cusim_fail_clear)();
    return OPTIONAL(cusim_failures)() > failures;
}

static void keep_relocating(void) {
    uint64_t wanted = setting("RELOCATIONS", 100), done = 0, nth = 1, sweeps = 0, misses = 0;
    uint64_t moved = 0;
    double deadline = now_s() + 60;
    for (uint64_t attempt = 0; done < wanted; attempt++) {
        if (done % 50 == 25) {
            /* This moves every block, also those that compaction has finished with. */
            suspend();
        } else if (!simulated() || attempt % 2) {
            compact();
        } else if (compact_failing_at(nth, 1 + sweeps % 2)) {
            nth++, misses = 0;
        } else if (stats(0).moved > moved && ++misses == 3) {
            nth = 1, misses = 0, sweeps++;
        }
        /* Captures relocate too, so each of these stands for at least one relocation. */
        uint64_t now = stats(0).moved;
        if (now > moved)
            moved = now, done++, deadline = now_s() + 60;
        CHECK(now_s() < deadline);
        usleep(500);
    }
    printf("%lu relocations moved %lu MiB in %lu pauses, during %lu steps\n", done, moved / MIB,
           stats(0).pauses, steps_taken);
    if (simulated()) {
        printf("%lu calls failed, in %lu whole sweeps\n", OPTIONAL(cusim_failures)(), sweeps);
        COMPARE(OPTIONAL(cusim_failures)(), >, 0);
    }
    COMPARE(steps_taken, >, done);
    finished = true;
}

static void run(unsigned index) {
    index == WORKERS ? keep_relocating() : work(index);
}

int main(void) {
    use_device(0);
    load_kernels();
    uint64_t at_start = stats(0).charged - stats(0).overhead;
    run_threads(WORKERS + 1, run);
    OK(resume());
    trim();
    COMPARE(stats(0).charged - stats(0).overhead, ==, at_start);
    check_limit_held(0, 0);
    check_account(0);
}
