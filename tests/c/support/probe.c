#include "probe.h"

CUresult show_result(const char *label, CUresult result) {
    printf("%s: %s\n", label, result_name(result));
    return result;
}

int run_probe(int argc, char **argv, const probe_t *probes, size_t count) {
    /* What was printed must survive a hang or a crash. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc == 1) {
        for (size_t i = 0; i < count; i++)
            puts(probes[i].question);
        return 0;
    }
    size_t position = strtoul(argv[1], NULL, 10);
    CHECK(position < count);
    probes[position].ask();
    return 0;
}

size_t granularity(void) {
    size_t size;
    CUmemAllocationProp properties = physical_on(0);
    need_attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
    OK(cuMemGetAllocationGranularity(&size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    return size;
}

CUmemGenericAllocationHandle create_handle(size_t size) {
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = physical_on(0);
    OK(cuMemCreate(&handle, size, &properties, 0));
    return handle;
}
