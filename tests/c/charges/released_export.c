/* Memory that only an exported descriptor keeps alive leaves NVML's figure, and stays charged. */
#include "test.h"

int main(void) {
    CUmemGenericAllocationHandle handle;
    CUmodule module;
    int descriptor;
    use_device(0);
    need_attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
    CUmemAllocationProp properties = physical_on(0);
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    uint64_t before = stats(0).charged;
    OK(cuMemCreate(&handle, 256 * MIB, &properties, 0));
    CUdeviceptr mapped = map_handle(handle, 256 * MIB, 0);
    OK(cuMemExportToShareableHandle(&descriptor, handle, properties.requestedHandleTypes, 0));
    OK(cuMemRelease(handle));
    unmap(mapped, 256 * MIB);

    /* This has the process measured again. */
    OK(load_heavy_module(&module, 32 * MIB));
    CUdeviceptr ballast;
    OK(cuModuleGetGlobal(&ballast, NULL, module, "ballast"));
    NEAR(stats(0).charged, before + 288 * MIB, 16 * MIB);
    close(descriptor);
    NEAR(stats(0).charged, before + 32 * MIB, 16 * MIB);
}
