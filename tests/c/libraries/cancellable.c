/* Stands for a driver whose synchronous calls are cancellation points. */
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>

CUresult cuMemsetD8(CUdeviceptr block, unsigned char value, size_t size) {
    __typeof__(cuMemsetD8) *next = dlsym(RTLD_NEXT, "cuMemsetD8_v2");
    pthread_testcancel();
    return next(block, value, size);
}

CUresult cuStreamQuery(CUstream stream) {
    __typeof__(cuStreamQuery) *next = dlsym(RTLD_NEXT, "cuStreamQuery");
    pthread_testcancel();
    return next(stream);
}
