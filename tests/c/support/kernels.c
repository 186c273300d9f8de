#include "test.h"

extern const char kernels_ptx[];
__asm__(".pushsection .rodata\nkernels_ptx: .incbin \"kernels.ptx\"\n.byte 0\n.popsection");

static const char *const names[] = {"fill",    "add_constant", "checksum", "spin_until",
                                    "spin_ms", "big_stack",    "empty"};
static CUfunction functions[16][COUNT(names)];

static CUfunction *functions_here(void) {
    CUdevice device;
    OK(cuCtxGetDevice(&device));
    return functions[device];
}

/* All at once, because loading a function later may wait for a kernel that is spinning. */
void load_kernels(void) {
    CUmodule module;
    OK(cuModuleLoadData(&module, kernels_ptx));
    for (size_t i = 0; i < COUNT(names); i++)
        OK(cuModuleGetFunction(&functions_here()[i], module, names[i]));
}

CUresult load_heavy_module(CUmodule *module, size_t size) {
    char *text;
    CHECK(asprintf(&text, "%s\n.visible .global .align 4 .b8 ballast[%zu];\n", kernels_ptx, size) >
          0);
    CUresult result = cuModuleLoadData(module, text);
    free(text);
    if (result != CUDA_SUCCESS)
        return result;
    /* A driver that loads lazily takes the memory only now. */
    CUdeviceptr ballast;
    result = cuModuleGetGlobal(&ballast, NULL, *module, "ballast");
    if (result != CUDA_SUCCESS)
        OK(cuModuleUnload(*module));
    return result;
}

CUresult launch(const char *kernel, CUstream stream, void **arguments) {
    for (size_t i = 0; i < COUNT(names); i++)
        if (strcmp(names[i], kernel) == 0)
            return cuLaunchKernel(functions_here()[i], 1, 1, 1, 256, 1, 1, 0, stream, arguments,
                                  NULL);
    FAIL("no kernel is called %s", kernel);
}

void launch_fill(CUdeviceptr block, size_t size, uint32_t value, CUstream stream) {
    uint64_t words = size / 4;
    OK(launch("fill", stream, (void *[]){&block, &words, &value}));
}

void launch_spin_ms(uint32_t ms, CUstream stream) {
    OK(launch("spin_ms", stream, (void *[]){&ms}));
}

volatile uint32_t *begin_spin(CUstream stream) {
    void *host;
    CUdeviceptr device;
    OK(cuMemHostAlloc(&host, 4, CU_MEMHOSTALLOC_DEVICEMAP));
    OK(cuMemHostGetDevicePointer(&device, host, 0));
    *(uint32_t *)host = 0;
    OK(launch("spin_until", stream, (void *[]){&device}));
    return host;
}

void end_spin(volatile uint32_t *flag) {
    *flag = 1;
    __sync_synchronize();
}
