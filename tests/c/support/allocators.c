#include "allocators.h"

CUresult alloc_async_ptsz(CUdeviceptr *, size_t, CUstream) __asm__("cuMemAllocAsync_ptsz");
CUresult free_async_ptsz(CUdeviceptr, CUstream) __asm__("cuMemFreeAsync_ptsz");
CUresult from_pool_ptsz(CUdeviceptr *, size_t, CUmemoryPool,
                        CUstream) __asm__("cuMemAllocFromPoolAsync_ptsz");

enum { ROW = 16384 };

static size_t rows(const holding_t *held) {
    return (held->size + ROW - 1) / ROW;
}

static CUresult take_linear(holding_t *held) {
    return cuMemAlloc(&held->address, held->size);
}

static CUresult take_pitched(holding_t *held) {
    size_t pitch;
    return cuMemAllocPitch(&held->address, &pitch, ROW - 100, rows(held), 4);
}

static CUresult take_managed(holding_t *held) {
    return cuMemAllocManaged(&held->address, held->size, CU_MEM_ATTACH_GLOBAL);
}

static void free_address(holding_t *held) {
    OK(cuMemFree(held->address));
}

static CUDA_ARRAY3D_DESCRIPTOR texels(size_t width, size_t height, size_t depth) {
    return (CUDA_ARRAY3D_DESCRIPTOR){width, height, depth, CU_AD_FORMAT_FLOAT, 1, 0};
}

static CUresult take_array(holding_t *held) {
    CUDA_ARRAY_DESCRIPTOR shape = {ROW / 4, rows(held), CU_AD_FORMAT_FLOAT, 1};
    return cuArrayCreate((CUarray *)&held->object, &shape);
}

static CUresult take_volume(holding_t *held) {
    CUDA_ARRAY3D_DESCRIPTOR shape = texels(64, 64, rows(held));
    return cuArray3DCreate((CUarray *)&held->object, &shape);
}

static void destroy_array(holding_t *held) {
    OK(cuArrayDestroy(held->object));
}

static CUresult take_mipmap(holding_t *held) {
    CUDA_ARRAY3D_DESCRIPTOR shape = texels(ROW / 4, rows(held), 0);
    return cuMipmappedArrayCreate((CUmipmappedArray *)&held->object, &shape, 4);
}

static void destroy_mipmap(holding_t *held) {
    OK(cuMipmappedArrayDestroy(held->object));
}

static CUresult take_physical(holding_t *held) {
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = physical_on(held->device);
    held->size = (held->size + 2 * MIB - 1) & -(2 * MIB);
    CUresult result = cuMemCreate(&handle, held->size, &properties, 0);
    if (result == CUDA_SUCCESS) {
        held->address = map_handle(handle, held->size, held->device);
        OK(cuMemRelease(handle));
    }
    return result;
}

static void unmap_physical(holding_t *held) {
    unmap(held->address, held->size);
}

static CUresult take_async(holding_t *held) {
    return cuMemAllocAsync(&held->address, held->size, held->stream);
}

static void free_async(holding_t *held) {
    OK(cuMemFreeAsync(held->address, held->stream));
    OK(cuStreamSynchronize(held->stream));
}

static CUresult take_async_per_thread(holding_t *held) {
    return alloc_async_ptsz(&held->address, held->size, NULL);
}

static void free_async_per_thread(holding_t *held) {
    OK(free_async_ptsz(held->address, NULL));
    OK(cuStreamSynchronize(CU_STREAM_PER_THREAD));
}

static CUresult take_from_new_pool(holding_t *held, __typeof__(from_pool_ptsz) *from_pool) {
    held->object = create_pool(held->device, 0);
    CUresult result = from_pool(&held->address, held->size, held->object, held->stream);
    if (result != CUDA_SUCCESS)
        OK(cuMemPoolDestroy(held->object));
    return result;
}

static CUresult take_pool(holding_t *held) {
    return take_from_new_pool(held, cuMemAllocFromPoolAsync);
}

static CUresult take_pool_per_thread(holding_t *held) {
    return take_from_new_pool(held, from_pool_ptsz);
}

static void destroy_pool(holding_t *held) {
    free_async(held);
    OK(cuMemPoolDestroy(held->object));
}

static CUresult take_graph_node(holding_t *held) {
    CUgraph graph;
    CUgraphNode node;
    CUDA_MEM_ALLOC_NODE_PARAMS request = {
        .poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                      .location = physical_on(held->device).location},
        .bytesize = held->size,
    };
    OK(cuGraphCreate(&graph, 0));
    CUresult result = cuGraphAddMemAllocNode(&node, graph, NULL, 0, &request);
    if (result != CUDA_SUCCESS) {
        OK(cuGraphDestroy(graph));
        return result;
    }
    held->address = request.dptr;
    return launch_once(graph, held->stream);
}

static CUresult take_captured(holding_t *held) {
    CUgraph graph;
    OK(cuStreamBeginCapture(held->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    CUresult result = cuMemAllocAsync(&held->address, held->size, held->stream);
    OK(cuStreamEndCapture(held->stream, &graph));
    if (result != CUDA_SUCCESS) {
        OK(cuGraphDestroy(graph));
        return result;
    }
    return launch_once(graph, held->stream);
}

const allocator_t allocators[13] = {
    {"cuMemAlloc", take_linear, free_address, false},
    {"cuMemAllocPitch", take_pitched, free_address, false},
    {"cuMemAllocManaged", take_managed, free_address, false},
    {"cuArrayCreate", take_array, destroy_array, false},
    {"cuArray3DCreate", take_volume, destroy_array, false},
    {"cuMipmappedArrayCreate", take_mipmap, destroy_mipmap, false},
    {"cuMemCreate", take_physical, unmap_physical, false},
    {"cuMemAllocAsync", take_async, free_async, true},
    {"cuMemAllocAsync_ptsz", take_async_per_thread, free_async_per_thread, true},
    {"cuMemAllocFromPoolAsync", take_pool, destroy_pool, true},
    {"cuMemAllocFromPoolAsync_ptsz", take_pool_per_thread, destroy_pool, true},
    {"cuGraphAddMemAllocNode", take_graph_node, free_address, true},
    {"captured cuMemAllocAsync", take_captured, free_address, true},
};

size_t overshoot_of(const allocator_t *allocator, size_t size) {
    return allocator->measured ? (size + 32 * MIB - 1) & -(32 * MIB) : 2 * MIB;
}

void drop_caches(int ordinal) {
    CUmemoryPool pool;
    OK(cuCtxSynchronize());
    OK(cuDeviceGetDefaultMemPool(&pool, ordinal));
    OK(cuMemPoolTrimTo(pool, 0));
    OK(cuDeviceGraphMemTrim(ordinal));
    trim();
}
