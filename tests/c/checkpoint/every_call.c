/* A checkpoint takes the memory of every allocator off the device. Any call at all brings it back,
 * however the program came by the function. Questions to cuota do not. */
#include "common.h"

static CUdeviceptr pooled_block;
static CUstream stream;
static CUgraphExec graph;
static CUresult (*looked_up)(CUstream), (*from_dlsym)(CUdevice *);

static void by_request(void) {
    OK(resume());
}

static void by_linked_query(void) {
    CUcontext context;
    OK(cuCtxGetCurrent(&context));
    CHECK(context);
}

static void by_looked_up_query(void) {
    OK(looked_up(stream));
}

static void by_dlsym(void) {
    CUdevice device;
    OK(from_dlsym(&device));
}

static void by_look_up(void) {
    CHECK(look_up("cuEventCreate", 11000, 0));
}

static void by_launch(void) {
    OK(launch("empty", NULL, NULL));
}

static void by_small_allocation(void) {
    OK(cuMemFree(alloc(SMALL)));
}

static void by_init(void) {
    OK(cuInit(0));
}

static void *query(void *unused) {
    int count;
    OK(cuDeviceGetCount(&count));
    return unused;
}

static void by_new_thread(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, query, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void (*const WAKINGS[])(void) = {by_request, by_linked_query, by_looked_up_query,
                                        by_dlsym,   by_look_up,      by_launch,
                                        by_init,    by_new_thread,   by_small_allocation};

int main(void) {
    use_device(0);
    load_kernels();
    stream = create_stream();
    looked_up = look_up("cuStreamQuery", 11000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    from_dlsym = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuCtxGetDevice");
    CUdeviceptr pitched = outside_the_pool(LARGE), ordered;
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp on_device = physical_on(0);
    OK(cuMemCreate(&handle, PIECE, &on_device, 0));
    CUdeviceptr mapped = map_handle(handle, PIECE, 0);
    OK(cuMemAllocAsync(&ordered, MEDIUM, stream));
    OK(cuStreamSynchronize(stream));
    pooled_block = alloc(MEDIUM);
    write_pattern(mapped, PIECE, 2);
    write_pattern(ordered, MEDIUM, 3);
    write_pattern(pooled_block, MEDIUM, 0);
    graph = capture_increment(pooled_block, MEDIUM, stream);

    EACH (wake, WAKINGS) {
        step("waking %td", wake - WAKINGS);
        OK(cuGraphLaunch(graph, stream));
        checkpoint();
        trim();
        checkpoint();
        COMPARE(stats(0).evicted, >=, LARGE + PIECE + 2 * MEDIUM);
        (*wake)();
        CHECK(!stats(0).suspended && stats(0).evicted == 0);
        CHECK(holds_pattern(pitched, LARGE, 1) && holds_pattern(mapped, PIECE, 2));
        CHECK(holds_pattern(ordered, MEDIUM, 3));
        CHECK(holds_pattern(pooled_block, MEDIUM, wake - WAKINGS + 1));
        if (!setting("CUSIM_NVML_SANDBOX", 0))
            check_account(0);
    }
    step("exiting while checkpointed");
    checkpoint();
}
