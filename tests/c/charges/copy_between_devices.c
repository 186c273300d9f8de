/* Without peer access, the plain copies work between two devices' cuMemAlloc memory, in every pool.
 * They still fail on memory that the program mapped itself. */
#include "test.h"

enum { ROW = 4096, ROWS = 16, SIZE = ROW * ROWS };

static CUdeviceptr to, from;
static CUcontext contexts[2];

static CUresult copy(int way, CUstream stream) {
    CUDA_MEMCPY2D flat = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                          .srcDevice = from,
                          .srcPitch = ROW,
                          .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                          .dstDevice = to,
                          .dstPitch = ROW,
                          .WidthInBytes = ROW,
                          .Height = ROWS};
    CUDA_MEMCPY3D deep = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                          .srcDevice = from,
                          .srcPitch = ROW,
                          .srcHeight = ROWS / 2,
                          .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                          .dstDevice = to,
                          .dstPitch = ROW,
                          .dstHeight = ROWS / 2,
                          .WidthInBytes = ROW,
                          .Height = ROWS / 2,
                          .Depth = 2};
    CUresult (*per_thread)(CUdeviceptr, CUdeviceptr, size_t, CUstream) =
        look_up("cuMemcpyAsync", 7000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    switch (way) {
    case 0:
        return cuMemcpy(to, from, SIZE);
    case 1:
        return cuMemcpyAsync(to, from, SIZE, stream);
    case 2:
        return cuMemcpyDtoD(to, from, SIZE);
    case 3:
        return cuMemcpyDtoDAsync(to, from, SIZE, stream);
    case 4:
        return cuMemcpy2D(&flat);
    case 5:
        return cuMemcpy2DUnaligned(&flat);
    case 6:
        return cuMemcpy2DAsync(&flat, stream);
    case 7:
        return cuMemcpy3D(&deep);
    case 8:
        return cuMemcpy3DAsync(&deep, stream);
    default:
        return per_thread(to, from, SIZE, NULL);
    }
}

int main(void) {
    contexts[1] = use_device(1);
    to = alloc(SIZE);
    contexts[0] = use_device(0);
    from = alloc(SIZE);
    CUstream stream = create_stream();
    for (int way = 0; way < 10; way++) {
        step("way %d", way);
        write_words(from, SIZE, way + 1);
        OK(cuCtxSynchronize());
        OK(copy(way, stream));
        OK(cuCtxSynchronize());
        OK(cuCtxSetCurrent(contexts[1]));
        CHECK(holds_words(to, SIZE, way + 1));
        OK(cuCtxSetCurrent(contexts[0]));
    }
    if (!simulated())
        return 0;

    step("the program's own mappings");
    CUdeviceptr mapped[2];
    for (int ordinal = 0; ordinal < 2; ordinal++) {
        CUmemGenericAllocationHandle handle;
        CUmemAllocationProp properties = physical_on(ordinal);
        OK(cuMemCreate(&handle, 2 * MIB, &properties, 0));
        mapped[ordinal] = map_handle(handle, 2 * MIB, ordinal);
    }
    EXPECT(CUDA_ERROR_INVALID_VALUE, cuMemcpyAsync(mapped[1], mapped[0], SIZE, stream));
    OK(cuMemcpyPeerAsync(mapped[1], contexts[1], mapped[0], contexts[0], SIZE, stream));
    OK(cuCtxSynchronize());
}
