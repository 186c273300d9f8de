/* cuMemCreate needs no context, and charges the device that it names: none, for host memory. */
#include "test.h"

int main(void) {
    int devices;
    CUmemGenericAllocationHandle handle, refused;
    OK(cuInit(0));
    OK(cuDeviceGetCount(&devices));
    need_attribute(CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
    int last = devices > 1 ? 1 : 0;

    CUmemAllocationProp properties = physical_on(0);
    properties.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA;
    OK(cuMemCreate(&handle, 128 * MIB, &properties, 0));
    COMPARE(stats(0).charged + stats(last).charged, ==, 0);
    OK(cuMemRelease(handle));

    properties = physical_on(last);
    OK(cuMemCreate(&handle, 64 * MIB, &properties, 0));
    REFUSED(cuMemCreate(&refused, 2 * MIB, &properties, 0));
    COMPARE(stats(last).charged, ==, 64 * MIB);
    if (last)
        COMPARE(stats(0).charged, ==, 0);
    OK(cuMemRelease(handle));
    COMPARE(stats(last).charged, ==, 0);

    unsigned flags;
    int active;
    OK(cuDevicePrimaryCtxGetState(last, &flags, &active));
    CHECK(!active);
    if (simulated())
        COMPARE(driver_calls("cuCtxCreate,cuDevicePrimaryCtxRetain"), ==, 0);
}
