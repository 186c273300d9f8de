/* threads ROUNDS: wall-clock nanoseconds a pair on one thread, on two, and with one thread freeing
 * what the other allocates. */
#include "churn.h"
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { LIVE = 1000, PAIRS = 8192, RING = 1024, BATCH = 64 };
enum trial { ONE, TWO, CROSSED, CROSSED_GLIBC, TRIALS };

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
    for (uint32_t turn = 0; turn < rounds * TRIALS; turn++) {
        enum trial trial = turn % TRIALS;
        if (trial == ONE)
            run_churn(CUDA, &churn, PAIRS);
        meet();
        /* The second thread starts only after the first has read the clock. */
        double began = read_ns(CLOCK_MONOTONIC);
        meet();
        if (trial == CROSSED || trial == CROSSED_GLIBC)
            hand_over(trial == CROSSED ? CUDA : GLIBC, is_first != NULL);
        else if (trial == TWO || is_first)
            run_churn(CUDA, &churn, PAIRS);
        meet();
        double took_ns = read_ns(CLOCK_MONOTONIC) - began;
        if (is_first)
            keep_least(&least_ns[trial], took_ns / (trial == TWO ? 2 * PAIRS : PAIRS));
    }
    free(churn.blocks);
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
    printf("{\"one_ns\": %f, \"two_ns\": %f, \"crossed_ns\": %f, \"crossed_glibc_ns\": %f}\n",
           least_ns[ONE], least_ns[TWO], least_ns[CROSSED], least_ns[CROSSED_GLIBC]);
    return 0;
}
