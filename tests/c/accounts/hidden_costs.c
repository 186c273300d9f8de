/* Rounding, modules, stack and further contexts are charged, and cannot pass the limit for long. */
#include "test.h"

/* The bound between what is charged and true usage, once cuMemGetInfo has been called. */
#define BOUND (2 * MIB)

static uint64_t charged(void) {
    free_bytes();
    if (simulated())
        NEAR(stats(0).charged, true_used(0), BOUND);
    return stats(0).charged;
}

/* The charge without the pool, which may be trimmed or relocated to make room at any step. */
static uint64_t overhead(void) {
    charged();
    return stats(0).overhead;
}

static void odd_sizes(void) {
    static const size_t sizes[] = {1, 513, 100 * KIB + 1, MIB - 1, MIB + 1, 2 * MIB + 1, 5 * MIB};
    EACH (size, sizes)
        for (int i = 0; i < 8; i++) {
            step("%zu bytes", *size);
            alloc(*size);
            charged();
        }
}

static void modules(void) {
    CUmodule loaded[64];
    size_t count = 0;
    uint64_t before = overhead();
    CUresult result;
    CUmoduleLoadingMode mode;
    OK(cuModuleGetLoadingMode(&mode));
    step("modules");
    while ((result = load_heavy_module(&loaded[count], 128 * MIB)) == CUDA_SUCCESS) {
        CHECK(++count < COUNT(loaded));
        COMPARE(overhead(), >=, before + count * 128 * MIB - BOUND);
        /* Memory that is taken after the load cannot be refused; the next load is. */
        COMPARE(charged(), <=, 2 * GIB + (mode == CU_MODULE_LAZY_LOADING ? 130 * MIB : 0));
    }
    REFUSED(result);
    check_limit_held(0, 128 * MIB + BOUND);
    while (count)
        OK(cuModuleUnload(loaded[--count]));
    NEAR(overhead(), before, 16 * MIB);
}

static void stack(void) {
    step("a kernel that grows the stack");
    load_kernels();
    CUdeviceptr out = alloc(4);
    uint32_t pick = 5;
    uint64_t before = overhead();
    OK(launch("big_stack", NULL, (void *[]){&out, &pick}));
    OK(cuCtxSynchronize());
    COMPARE(overhead(), >=, before + 32 * MIB);

    step("a stack limit that does not fit");
    REFUSED(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 128 * KIB));
    COMPARE(charged(), <=, 2 * GIB);
}

static void contexts(void) {
    CUresult (*create)(CUcontext *, unsigned, CUdevice) = look_up("cuCtxCreate", 3020, 0);
    CUcontext context;
    step("a second context");
    uint64_t before = overhead();
    OK(create(&context, 0, 0));
    COMPARE(overhead(), >=, before + 32 * MIB);
    OK(cuCtxDestroy(context));
    NEAR(overhead(), before, 16 * MIB);
    fill_up(LARGE);
    REFUSED(create(&context, 0, 0));
    COMPARE(charged(), <=, 2 * GIB);
    free_filling();
    /* Or the housekeeper would lower the charge in the middle of the next step. */
    trim();
}

int main(void) {
    use_device(0);
    odd_sizes();
    modules();
    contexts();
    stack();
}
