#include "probe.h"

static CUresult grant(CUdeviceptr address, size_t size) {
    CUmemAccessDesc access = {physical_on(0).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return cuMemSetAccess(address, size, &access, 1);
}

static void partial_mapping(void) {
    use_device(0);
    size_t page = granularity();
    printf("granularity: %zu\n", page);
    CUmemGenericAllocationHandle handle = create_handle(4 * page);
    CUdeviceptr whole = map_handle(handle, 4 * page, 0), part;
    for (size_t offset = 0; offset < 2; offset++) {
        write_words(whole + offset * page, page, 1 + offset);
        OK(cuMemAddressReserve(&part, page, 0, 0, 0));
        printf("page %zu of a handle of four\n", offset);
        if (SHOW(cuMemMap(part, page, offset * page, handle, 0)) == CUDA_SUCCESS &&
            SHOW(grant(part, page)) == CUDA_SUCCESS)
            printf("shows the right bytes: %d\n", holds_words(part, page, 1 + offset));
    }
}

static void aliases(void) {
    enum { ROUNDS = 500, SLOT = 512, WORDS = SLOT / 4 };
    use_device(0);
    load_kernels();
    size_t page = granularity();
    CUmemGenericAllocationHandle handle = create_handle(page);
    CUdeviceptr views[] = {map_handle(handle, page, 0), map_handle(handle, page, 0)};
    CUstream streams[] = {create_stream(), create_stream()};
    write_words(views[0], page, 0);
    uint64_t words = WORDS;
    uint32_t one = 1;
    for (int round = 0; round < ROUNDS; round++)
        for (size_t side = 0; side < 2; side++) {
            CUdeviceptr slot = views[side] + side * SLOT, sum = views[side] + (2 + side) * SLOT;
            OK(launch("add_constant", streams[side], (void *[]){&slot, &words, &one}));
            OK(launch("checksum", streams[side], (void *[]){&slot, &words, &sum}));
        }
    OK(cuCtxSynchronize());
    uint64_t wanted = (uint64_t)ROUNDS * (ROUNDS + 1) / 2 * (WORDS * (WORDS + 1) / 2), sum;
    for (size_t side = 0; side < 2; side++) {
        OK(cuMemcpyDtoH(&sum, views[1 - side] + (2 + side) * SLOT, sizeof sum));
        printf("alias %zu: writes all landed: %d; atomics all landed: %d\n", side,
               holds_words(views[1 - side] + side * SLOT, SLOT, ROUNDS), sum == wanted);
    }
}

static void show_attributes(const char *kind, CUdeviceptr address) {
    CUdeviceptr base = 0;
    size_t size = 0;
    CUresult result = cuMemGetAddressRange(&base, &size, address);
    printf("%s at %#llx: range %#llx + %#zx, result %d\n", kind, address, base, size, result);
    for (int which = 1; which <= CU_POINTER_ATTRIBUTE_LOCALITY_DOMAIN_ORDINAL; which++) {
        unsigned long long value[2] = {0};
        result = cuPointerGetAttribute(value, which, address);
        printf(result ? " %d: error %llu;" : " %d: %#llx;", which, result ? result : *value);
    }
    puts("");
}

static void attributes(void) {
    use_device(0);
    alloc(SMALL);
    show_attributes("small cuMemAlloc", alloc(SMALL - 1));
    show_attributes("large cuMemAlloc", alloc(LARGE + 1));
    size_t page = granularity();
    CUdeviceptr address = map_handle(create_handle(page), page, 0);
    show_attributes("mapped", address);
    OK(cuMemUnmap(address, page));
    OK(cuMemMap(address, page, 0, create_handle(page), 0));
    OK(grant(address, page));
    show_attributes("remapped", address);

    CUmemGenericAllocationHandle on_host;
    CUmemAllocationProp properties = physical_on(0);
    properties.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA;
    if (SHOW(cuMemCreate(&on_host, page, &properties, 0)) == CUDA_SUCCESS)
        show_attributes("host-backed", map_handle(on_host, page, 0));
}

static void after_reset(void) {
    use_device(0);
    size_t page = granularity();
    CUdeviceptr address = map_handle(create_handle(page), page, 0);
    CUmemLocation device = physical_on(0).location;
    unsigned long long access = 0;
    write_words(address, page, 7);
    OK(cuDevicePrimaryCtxReset(0));
    use_device(0);
    SHOW(cuMemGetAccess(&access, &device, address));
    printf("access flags: %llu\n", access);
    if (access)
        printf("the bytes survive: %d\n", holds_words(address, page, 7));
    SHOW(cuMemUnmap(address, page));
}

static void copy_rows(CUdeviceptr to, CUdeviceptr from, size_t size) {
    CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                          .srcDevice = from,
                          .srcPitch = 4096,
                          .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                          .dstDevice = to,
                          .dstPitch = 4096,
                          .WidthInBytes = 4096,
                          .Height = size / 4096};
    SHOW(cuMemcpy2D(&rows));
    SHOW(cuCtxSynchronize());
}

static void rows_over_two_mappings(void) {
    CUdeviceptr address;
    use_device(0);
    size_t page = granularity();
    OK(cuMemAddressReserve(&address, 2 * page, 0, 0, 0));
    OK(cuMemMap(address, page, 0, create_handle(page), 0));
    OK(cuMemMap(address + page, page, 0, create_handle(page), 0));
    OK(grant(address, 2 * page));
    CUdeviceptr plain = alloc(2 * page);
    write_words(plain, 2 * page, 4);
    copy_rows(address, plain, 2 * page);
    printf("the bytes arrived: %d\n", holds_words(address, 2 * page, 4));
}

static void copies_between_devices(void) {
    CUcontext far = use_device(1);
    size_t page = granularity();
    CUdeviceptr target = alloc(page);
    CUcontext near = use_device(0);
    CUdeviceptr source = map_handle(create_handle(page), page, 0);
    SHOW(cuMemcpyPeer(target, far, source, near, page));
    SHOW(cuCtxSynchronize());
    SHOW(cuMemcpy(target, source, page));
    SHOW(cuCtxSynchronize());
    SHOW(cuMemcpyDtoD(target, source, page));
    SHOW(cuCtxSynchronize());
    copy_rows(target, source, page);
}

int main(int argc, char **argv) {
    static const probe_t probes[] = {
        {"Can a prefix of a handle be mapped, or a part at an offset?", partial_mapping},
        {"Do concurrent writes and atomics on disjoint slots land through two aliases?", aliases},
        {"What are the 22 pointer attributes of each kind of memory?", attributes},
        {"Do mappings survive a reset of the primary context?", after_reset},
        {"Does a 2-D copy work over two mappings?", rows_over_two_mappings},
        {"Which copies leave mapped memory for a device without access?", copies_between_devices},
    };
    return run_probe(argc, argv, probes, COUNT(probes));
}
