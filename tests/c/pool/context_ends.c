/* Each way of ending a context drops its pool and its charge, and leaves other contexts alone. */
#include "test.h"

static const struct {
    const char *name;
    int version;
    bool primary;
} endings[] = {
    {"cuCtxDestroy", 2000, false},
    {"cuCtxDestroy", 4000, false},
    {"cuCtxDetach", 2000, false},
    {"cuDevicePrimaryCtxRelease", 7000, true},
    {"cuDevicePrimaryCtxRelease", 11000, true},
    {"cuDevicePrimaryCtxReset", 7000, true},
    {"cuDevicePrimaryCtxReset", 11000, true},
};

static void use_the_pool(void) {
    CUcontext current, owner;
    OK(cuCtxGetCurrent(&current));
    EACH (size, every_size) {
        CUdeviceptr live = alloc(*size);
        OK(cuMemFree(alloc(*size)));
        write_words(live, *size, 7);
        CHECK(holds_words(live, *size, 7));
        OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, live));
        CHECK(owner == current);
    }
}

int main(void) {
    OK(cuInit(0));
    CUcontext bystander = create_context(0);
    CUdeviceptr kept = alloc(SMALL);
    write_words(kept, SMALL, 9);
    uint64_t before = shimmed() ? stats(0).charged : 0;

    EACH (ending, endings) {
        step("%s at %d", ending->name, ending->version);
        void *end = look_up(ending->name, ending->version, 0);
        CHECK(end);
        CUcontext context = ending->primary ? use_device(0) : create_context(0);
        use_the_pool();
        CUdeviceptr stale = alloc(SMALL);
        OK(ending->primary ? ((CUresult (*)(CUdevice))end)(0)
                           : ((CUresult (*)(CUcontext))end)(context));
        OK(cuCtxSetCurrent(bystander));
        EXPECT(CUDA_ERROR_INVALID_VALUE, cuMemFree(stale));
        CHECK(holds_words(kept, SMALL, 9));
        if (shimmed()) {
            CHECK_LIVE(0, SMALL);
            /* Pages outlive their context. If no pause comes soon, the housekeeper frees them. */
            if (movable() && simulated())
                EVENTUALLY(stats(0).charged == before);
            NEAR(stats(0).charged, before, simulated() ? 0 : 32 * MIB);
        }
        check_account(0);
    }

    step("a release that is not the last");
    use_device(0);
    use_device(0);
    kept = alloc(SMALL);
    write_words(kept, SMALL, 5);
    OK(cuDevicePrimaryCtxRelease(0));
    use_the_pool();
    CHECK(holds_words(kept, SMALL, 5));
    OK(cuMemFree(kept));
}
