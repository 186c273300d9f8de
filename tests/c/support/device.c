#include "test.h"

/* The header hides the older ABIs, which the driver still exports. */
CUresult resolve_v1(const char *, void **, int, cuuint64_t) __asm__("cuGetProcAddress");
CUresult create_context_v2(CUcontext *, unsigned, CUdevice) __asm__("cuCtxCreate_v2");

CUcontext use_device(int ordinal) {
    int count;
    CUcontext context;
    OK(cuInit(0));
    OK(cuDeviceGetCount(&count));
    if (ordinal >= count)
        skip("needs another device");
    OK(cuDevicePrimaryCtxRetain(&context, ordinal));
    OK(cuCtxSetCurrent(context));
    return context;
}

int driver_version(void) {
    int version;
    OK(cuDriverGetVersion(&version));
    return version;
}

void need_driver(int version) {
    if (driver_version() < version)
        skip("needs a newer driver");
}

int attribute_of(CUdevice device, CUdevice_attribute attribute) {
    int value;
    return cuDeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS ? value : 0;
}

void need_attribute(CUdevice_attribute attribute) {
    if (!attribute_of(0, attribute))
        skip("the device lacks a feature");
}

void *look_up(const char *name, int version, cuuint64_t flags) {
    void *function = NULL;
    return resolve_v1(name, &function, version, flags) == CUDA_SUCCESS ? function : NULL;
}

CUcontext create_context(int ordinal) {
    CUcontext context;
    OK(cuCtxSetCurrent(NULL));
    OK(create_context_v2(&context, 0, ordinal));
    return context;
}

CUstream create_stream(void) {
    CUstream stream;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUdeviceptr alloc(size_t size) {
    CUdeviceptr block;
    OK(cuMemAlloc(&block, size));
    return block;
}

size_t free_bytes(void) {
    size_t available, total;
    OK(cuMemGetInfo(&available, &total));
    COMPARE(available, <=, total);
    return available;
}

size_t total_bytes(void) {
    size_t available, total;
    OK(cuMemGetInfo(&available, &total));
    return total;
}

static CUdeviceptr filling[1 << 18];
static size_t filled;

size_t fill_up(size_t size) {
    size_t before = filled;
    CUresult result;
    while ((result = cuMemAlloc(&filling[filled], size)) == CUDA_SUCCESS)
        CHECK(++filled < COUNT(filling));
    REFUSED(result);
    return filled - before;
}

void free_filling(void) {
    while (filled)
        OK(cuMemFree(filling[--filled]));
}

void write_words(CUdeviceptr block, size_t size, uint32_t value) {
    OK(cuMemsetD32(block, value, size / 4));
    OK(cuStreamSynchronize(NULL));
}

bool holds_words(CUdeviceptr block, size_t size, uint32_t value) {
    uint32_t *words = malloc(size);
    CHECK(words);
    OK(cuMemcpyDtoH(words, block, size));
    size_t same = 0;
    while (same < size / 4 && words[same] == value)
        same++;
    free(words);
    return same == size / 4;
}

CUmemAllocationProp physical_on(int ordinal) {
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = ordinal},
    };
}

CUdeviceptr map_handle(CUmemGenericAllocationHandle handle, size_t size, int ordinal) {
    CUdeviceptr address;
    CUmemAccessDesc access = {physical_on(ordinal).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cuMemAddressReserve(&address, size, 0, 0, 0));
    OK(cuMemMap(address, size, 0, handle, 0));
    OK(cuMemSetAccess(address, size, &access, 1));
    return address;
}

void unmap(CUdeviceptr address, size_t size) {
    OK(cuMemUnmap(address, size));
    OK(cuMemAddressFree(address, size));
}

CUmemoryPool create_pool(int ordinal, uint64_t threshold) {
    CUmemoryPool pool;
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = physical_on(ordinal).location};
    OK(cuMemPoolCreate(&pool, &properties));
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
    return pool;
}

CUresult launch_once(CUgraph graph, CUstream stream) {
    CUgraphExec executable;
    CUresult result = cuGraphInstantiate(&executable, graph, 0);
    if (result == CUDA_SUCCESS) {
        result = cuGraphLaunch(executable, stream);
        OK(cuStreamSynchronize(stream));
        OK(cuGraphExecDestroy(executable));
    }
    OK(cuGraphDestroy(graph));
    return result;
}
