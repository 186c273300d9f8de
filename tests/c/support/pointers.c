#include "test.h"

/* Addresses are noted as offsets, and identities only as present or absent. */
static uint64_t comparable(CUpointer_attribute which, uint64_t value, CUdeviceptr block) {
    switch (which) {
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return value ? value - block + 1 : 0;
    case CU_POINTER_ATTRIBUTE_CONTEXT: {
        CUcontext current = NULL;
        cuCtxGetCurrent(&current);
        return !!value + (value == (uintptr_t)current);
    }
    case CU_POINTER_ATTRIBUTE_P2P_TOKENS:
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return !!value;
    default:
        return value;
    }
}

void note_pointer(CUdeviceptr block, size_t offset) {
    CUdeviceptr base = 0;
    size_t size = 0;
    CUresult result = cuMemGetAddressRange(&base, &size, block + offset);
    note("range: %s, at %lld, %zu bytes", result_name(result),
         base ? (long long)(base - block) : -1, size);
    for (int number = 1; number <= CU_POINTER_ATTRIBUTE_LOCALITY_DOMAIN_ORDINAL; number++) {
        CUpointer_attribute which = number;
        /* A listed difference: the driver has no such tokens for mapped memory. */
        if (which == CU_POINTER_ATTRIBUTE_P2P_TOKENS && compares_movable())
            continue;
        uint64_t one[2] = {0}, listed[2] = {0};
        result = cuPointerGetAttribute(one, which, block + offset);
        CUresult plural = cuPointerGetAttributes(1, &which, (void *[]){listed}, block + offset);
        note("attribute %d: %s, %llu; in a list: %s, %llu", number, result_name(result),
             (unsigned long long)comparable(which, *one, block), result_name(plural),
             (unsigned long long)comparable(which, *listed, block));
    }
}
