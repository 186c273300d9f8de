/* What stream-ordered pools and graphs keep is charged, and is given up before a refusal. */
#include "allocators.h"

static void needs_nearly(size_t room) {
    COMPARE(stats(0).charged, >=, GIB);
    check_account(0);
    OK(cuMemFree(alloc(room - 64 * MIB)));
    trim();
}

int main(void) {
    CUmemoryPool pools[2];
    CUdeviceptr block;
    uint64_t keep_all = UINT64_MAX;
    use_device(0);
    need_attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
    CUstream stream = create_stream();
    size_t room = free_bytes();
    OK(cuDeviceGetDefaultMemPool(&pools[0], 0));
    OK(cuMemPoolSetAttribute(pools[0], CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all));
    pools[1] = create_pool(0, keep_all);

    EACH (pool, pools) {
        step("%s pool", pool == pools ? "the default" : "an explicit");
        OK(cuDeviceSetMemPool(0, *pool));
        OK(cuMemAllocAsync(&block, GIB, stream));
        OK(cuMemFreeAsync(block, stream));
        OK(cuStreamSynchronize(stream));
        /* Asking again takes no more memory, so it must not be refused. */
        OK(cuMemAllocAsync(&block, GIB, stream));
        OK(cuMemFreeAsync(block, stream));
        OK(cuStreamSynchronize(stream));
        needs_nearly(room);
    }

    step("a graph's pool");
    CUgraph graph;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&block, GIB, stream));
    OK(cuMemFreeAsync(block, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(launch_once(graph, stream));
    needs_nearly(room);
    check_limit_held(0, 0);
}
