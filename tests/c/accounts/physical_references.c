/* Memory from cuMemCreate is refunded when its last mapping and reference are gone, not before. */
#include "test.h"

#define SIZE (256 * MIB)

static uint64_t before;

#define CHARGED(size)                                                                              \
    do {                                                                                           \
        NEAR(stats(0).charged, before + (size), simulated() ? 0 : 16 * MIB);                       \
        check_account(0);                                                                          \
    } while (0)

static void *as_pointer(uint64_t value) {
    void *pointer;
    memcpy(&pointer, &value, sizeof pointer);
    return pointer;
}

int main(void) {
    CUmemGenericAllocationHandle handle, retained, imported;
    CUmemAllocationProp properties = physical_on(0);
    use_device(0);
    need_attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
    before = stats(0).charged;

    step("released while mapped twice, and retained");
    OK(cuMemCreate(&handle, SIZE, &properties, 0));
    CUdeviceptr first = map_handle(handle, SIZE, 0), second = map_handle(handle, SIZE, 0);
    CHARGED(SIZE);
    OK(cuMemRelease(handle));
    unmap(first, SIZE);
    CHARGED(SIZE);
    OK(cuMemRetainAllocationHandle(&retained, as_pointer(second + MIB)));
    unmap(second, SIZE);
    CHARGED(SIZE);
    OK(cuMemRelease(retained));
    CHARGED(0);

    step("two mappings undone by one call");
    OK(cuMemAddressReserve(&first, 2 * SIZE, 0, 0, 0));
    for (int i = 0; i < 2; i++) {
        OK(cuMemCreate(&handle, SIZE, &properties, 0));
        OK(cuMemMap(first + i * SIZE, SIZE, 0, handle, 0));
        OK(cuMemRelease(handle));
    }
    CHARGED(2 * SIZE);
    unmap(first, 2 * SIZE);
    CHARGED(0);

    step("exported and imported");
    int descriptor;
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    OK(cuMemCreate(&handle, SIZE, &properties, 0));
    OK(cuMemExportToShareableHandle(&descriptor, handle, properties.requestedHandleTypes, 0));
    OK(cuMemImportFromShareableHandle(&imported, as_pointer(descriptor),
                                      properties.requestedHandleTypes));
    close(descriptor);
    first = map_handle(imported, SIZE, 0);
    CHARGED(SIZE);
    unmap(first, SIZE);
    OK(cuMemRelease(imported));
    OK(cuMemRelease(handle));
    CHARGED(0);

    step("outliving its context");
    OK(cuMemCreate(&handle, SIZE, &properties, 0));
    OK(cuDevicePrimaryCtxReset(0));
    use_device(0);
    CHARGED(SIZE);
    OK(cuMemRelease(handle));
    CHARGED(0);
}
