/* Eight threads on one or two devices take and give back memory through every allocator, pressing
 * on the limit. True usage stays within the documented bound and ends at zero.
 * SEED chooses the sequences; KNOWN_SIZES=1 keeps to the allocators with the tight bound. */
#include "allocators.h"

enum { THREADS = 8, SLOTS = 48, BITS = 25 };

static int devices;
static CUcontext contexts[2];
static pthread_barrier_t all_full;
static _Atomic unsigned refusals, successes[COUNT(allocators)];

static bool chosen(const allocator_t *allocator) {
    return !allocator->measured || !setting("KNOWN_SIZES", 0);
}

typedef struct {
    const allocator_t *allocator;
    holding_t held;
} slot_t;

static void empty(slot_t *slot) {
    if (!slot->allocator)
        return;
    step("giving back to %s", slot->allocator->name);
    OK(cuCtxSetCurrent(contexts[slot->held.device]));
    slot->allocator->give_back(&slot->held);
    slot->allocator = NULL;
}

static void work(unsigned thread) {
    uint64_t seed = setting("SEED", 1) * THREADS + thread;
    slot_t slots[SLOTS] = {0};
    CUstream streams[2];
    /* One thread's capture is no concern of the others. */
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    for (int device = 0; device < devices; device++) {
        OK(cuCtxSetCurrent(contexts[device]));
        streams[device] = create_stream();
    }
    for (uint64_t round = setting("ROUNDS", 400); round; round--) {
        slot_t *slot = &slots[random_below(&seed, SLOTS)];
        const allocator_t *allocator = &allocators[random_below(&seed, COUNT(allocators))];
        int device = (int)random_below(&seed, devices);
        size_t size = random_below(&seed, 2) ? random_size(&seed, BITS)
                                             : 1 + random_below(&seed, (size_t)1 << BITS);
        empty(slot);
        if (!chosen(allocator))
            allocator = allocators;
        step("taking %zu bytes from %s", size, allocator->name);
        OK(cuCtxSetCurrent(contexts[device]));
        slot->held = (holding_t){.size = size, .device = device, .stream = streams[device]};
        CUresult result = allocator->take(&slot->held);
        if (result == CUDA_SUCCESS) {
            slot->allocator = allocator;
            successes[allocator - allocators]++;
        } else {
            REFUSED(result);
            refusals++;
        }
    }
    /* Even threads that happen to run one after another then reach the limit together. */
    pthread_barrier_wait(&all_full);
    EACH (slot, slots)
        empty(slot);
}

int main(void) {
    OK(cuInit(0));
    OK(cuDeviceGetCount(&devices));
    devices = devices > 1 ? 2 : 1;
    for (int device = 0; device < devices; device++)
        contexts[device] = use_device(device);
    CHECK(pthread_barrier_init(&all_full, NULL, THREADS) == 0);
    run_threads(THREADS, work);

    COMPARE(refusals, >, 0);
    size_t bound = 0;
    EACH (allocator, allocators)
        if (chosen(allocator)) {
            COMPARE(successes[allocator - allocators], >, 0);
            size_t each = overshoot_of(allocator, (size_t)1 << BITS);
            bound = each > bound ? each : bound;
        }
    for (int device = 0; device < devices; device++) {
        step("device %d", device);
        check_limit_held(device, THREADS * bound);
        OK(cuCtxSetCurrent(contexts[device]));
        drop_caches(device);
        COMPARE(stats(device).live + stats(device).cached, ==, 0);
        check_account(device);
        OK(cuDevicePrimaryCtxRelease(device));
        COMPARE(stats(device).charged, ==, 0);
        if (simulated())
            COMPARE(true_used(device), ==, 0);
    }
}
