/* threads ROUNDS: wall-clock nanoseconds a pair on one thread, on two, and with one thread freeing
 * what the other allocates. glibc on one small block a thread shows what the machine allows. */
#include "churn.h"
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { LIVE = 1000, PAIRS = 8192, RING = 1024, BATCH = 64 };
enum trial { ONE, TWO, ONE_GLIBC, TWO_GLIBC, CROSSED, CROSSED_GLIBC, TRIALS };

static CUcontext context;
static uint32_t rounds;
static double least_ns[TRIALS];
static CUdeviceptr ring[RING];
static _Alignas(128) atomic_uint arrivals;
static _Alignas(128) atomic_uint produced;
static _Alignas(128) atomic_uint consumed;

static void await(atomic_uint *counter, unsigned value) {
    for (unsigned spins = 0; (int)(atomic_load(counter) - value) < 0; spins++)
        if (spins > 200000)
            sched_yield();
}

static void meet(void) {
    await(&arrivals, (atomic_fetch_add(&arrivals, 1) | 1U) + 1);
}

static void hand_over(enum allocator allocator, int producing) {
    atomic_uint *mine = producing ? &produced : &consumed;
    for (int batch = 0; batch < PAIRS / BATCH; batch++) {
        unsigned first = atomic_load(mine);
        await(producing ? &consumed : &produced, first + BATCH - (producing ? RING : 0));
        for (unsigned turn = first; turn != first + BATCH; turn++) {
            if (producing)
                ring[turn % RING] = take(allocator, turn);
            else
                give(allocator, ring[turn % RING]);
        }
        atomic_store(mine, first + BATCH);
    }
}

static void *work(void *is_first) {
    OK(cuCtxSetCurrent(context));
    struct churn churn = start_churn(CUDA, LIVE);
    struct churn control = start_churn(GLIBC, 1);
    for (uint32_t turn = 0; turn < rounds * TRIALS; turn++) {
        enum trial trial = turn % TRIALS;
        int both = trial == TWO || trial == TWO_GLIBC;
        if (trial == ONE)
            run_churn(CUDA, &churn, PAIRS);
        meet();
        /* The second thread starts only after the first has read the clock. */
        double began = read_ns(CLOCK_MONOTONIC);
        meet();
        if (trial == CROSSED || trial == CROSSED_GLIBC)
            hand_over(trial == CROSSED ? CUDA : GLIBC, is_first != NULL);
        else if ((both || is_first) && trial < ONE_GLIBC)
            run_churn(CUDA, &churn, PAIRS);
        else if (both || is_first)
            run_churn(GLIBC, &control, PAIRS);
        meet();
        double took_ns = read_ns(CLOCK_MONOTONIC) - began;
        if (is_first)
            keep_least(&least_ns[trial], took_ns / (both ? 2 * PAIRS : PAIRS));
    }
    free(churn.blocks);
    free(control.blocks);
    return NULL;
}

int main(int argc, char **argv) {
    MUST(argc == 2);
    rounds = strtoul(argv[1], NULL, 10);
    draw_sizes();
    context = start_cuda();
    pthread_t second;
    MUST(pthread_create(&second, NULL, work, NULL) == 0);
    work(&second);
    pthread_join(second, NULL);
    const char *names[TRIALS] = {"one",       "two",     "one_glibc",
                                 "two_glibc", "crossed", "crossed_glibc"};
    for (int trial = 0; trial < TRIALS; trial++)
        printf("%s\"%s_ns\": %f", trial ? ", " : "{", names[trial], least_ns[trial]);
    puts("}");
    return 0;
}
