#include "probe.h"

/* The kernel ends by itself and touches no memory, so nothing here can fault the GPU. */
#define UNDER_A_KERNEL(stream, call)                                                               \
    do {                                                                                           \
        launch_spin_ms(300, stream);                                                               \
        double start = now_s();                                                                    \
        SHOW(call);                                                                                \
        printf("  took %.1f ms\n", (now_s() - start) * 1000);                                      \
        OK(cuStreamSynchronize(stream));                                                           \
    } while (0)

static void waits(void) {
    CUcontext owner = use_device(0);
    load_kernels();
    CUstream stream = create_stream();
    CUdeviceptr small = alloc(SMALL), last_in_its_page = alloc(SMALL), large = alloc(LARGE);
    UNDER_A_KERNEL(stream, cuMemFree(small));
    UNDER_A_KERNEL(stream, cuMemFree(last_in_its_page));
    UNDER_A_KERNEL(stream, cuMemFree(large));

    large = alloc(LARGE);
    CUcontext other = create_context(0);
    OK(cuCtxSetCurrent(owner));
    UNDER_A_KERNEL(stream, (cuCtxSetCurrent(other), cuMemFree(large)));
    OK(cuCtxSetCurrent(owner));

    size_t page = granularity();
    CUdeviceptr mapped = map_handle(create_handle(page), page, 0);
    CUmemAccessDesc read_only = {physical_on(0).location, CU_MEM_ACCESS_FLAGS_PROT_READ};
    UNDER_A_KERNEL(stream, cuMemSetAccess(mapped, page, &read_only, 1));
    UNDER_A_KERNEL(stream, cuMemUnmap(mapped, page));
}

static void misplaced(void) {
    CUcontext owner = use_device(0), other = create_context(0);
    EACH (size, every_size) {
        printf("%zu bytes\n", *size);
        OK(cuCtxSetCurrent(owner));
        CUdeviceptr block = alloc(*size), second = alloc(*size), third = alloc(*size);
        show_result("  interior", cuMemFree(block + 512));
        show_result("  first", cuMemFree(block));
        show_result("  double", cuMemFree(block));
        OK(cuCtxSetCurrent(other));
        show_result("  from another context", cuMemFree(second));
        OK(cuCtxSetCurrent(NULL));
        show_result("  with no context", cuMemFree(third));
    }
}

int main(int argc, char **argv) {
    static const probe_t probes[] = {
        {"Which calls wait for an unrelated kernel that runs for 300 ms?", waits},
        {"What do interior, double, cross-context and context-less frees return?", misplaced},
    };
    return run_probe(argc, argv, probes, COUNT(probes));
}
