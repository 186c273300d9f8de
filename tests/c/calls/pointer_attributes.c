/* A block's range and attributes are its own, not those of the page that it lies in. */
#include "test.h"

static uint64_t attribute(CUpointer_attribute which, CUdeviceptr address) {
    uint64_t value = 0;
    OK(cuPointerGetAttribute(&value, which, address));
    return value;
}

static void check_range(CUdeviceptr block, size_t size, CUdeviceptr inside) {
    CUdeviceptr base = 0;
    size_t length = 0;
    OK(cuMemGetAddressRange(&base, NULL, inside));
    OK(cuMemGetAddressRange(NULL, &length, inside));
    COMPARE(base, ==, block);
    COMPARE(length, ==, size);
    COMPARE(attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, inside), ==, block);
    COMPARE(attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, inside), ==, size);
    COMPARE(attribute(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, inside), ==, inside);
    COMPARE(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, inside), ==, CU_MEMORYTYPE_DEVICE);

    uint64_t id = 0;
    CUpointer_attribute several[] = {CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                     CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                     CU_POINTER_ATTRIBUTE_RANGE_START_ADDR};
    base = length = 0;
    OK(cuPointerGetAttributes(COUNT(several), several, (void *[]){&length, &id, &base}, inside));
    CHECK(base == block && length == size);
    COMPARE(id, ==, attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, block));
}

static void check_fresh_id(CUdeviceptr block) {
    static uint64_t seen[256];
    static size_t count;
    uint64_t id = attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, block);
    for (size_t i = 0; i < count; i++)
        COMPARE(seen[i], !=, id);
    seen[count++] = id;
}

int main(void) {
    static const size_t sizes[] = {1, 1000, SMALL, 200 * KIB + 1, MIB, MIB + 1, LARGE};
    unsigned on = 1;
    CUdeviceptr managed;
    use_device(0);
    EACH (size, sizes)
        for (int round = 0; round < 3; round++) {
            step("%zu bytes", *size);
            CUdeviceptr neighbour = alloc(*size), block = alloc(*size);
            OK(cuMemAllocManaged(&managed, SMALL, CU_MEM_ATTACH_GLOBAL));
            check_range(block, *size, block);
            check_range(block, *size, block + *size - 1);
            check_fresh_id(neighbour);
            check_fresh_id(block);
            check_fresh_id(managed);
            COMPARE(attribute(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block), ==, 0);
            OK(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
            COMPARE(attribute(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block), ==, 1);
            COMPARE(attribute(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, neighbour), ==, 0);
            OK(cuMemFree(managed));
            OK(cuMemFree(block));
            OK(cuMemFree(neighbour));
        }
}
