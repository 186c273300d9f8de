/* A copy of the driver or of NVML in which every call fails with ERROR, as in the toolkit's stubs.
 */
#ifndef ERROR
#define ERROR 34
#endif

#define FAILING(name)                                                                              \
    int name(void) {                                                                               \
        return ERROR;                                                                              \
    }

FAILING(cuInit)
FAILING(cuDeviceGetCount)
FAILING(cuDevicePrimaryCtxRetain)
FAILING(cuMemAlloc_v2)
FAILING(cuGetProcAddress_v2)
FAILING(nvmlInit_v2)
FAILING(nvmlDeviceGetMemoryInfo)
