/* Look-ups give the bare driver's result, status and ABI. NAMES adds names, separated by spaces. */
#include "test.h"

static const char usual_names[] =
    "cuMemAlloc cuMemFree cuMemGetInfo cuMemAllocAsync cuMemFreeAsync cuCtxCreate cuCtxDestroy "
    "cuCtxSynchronize cuDevicePrimaryCtxReset cuGetProcAddress cuLaunchKernel cuMemcpyBatchAsync "
    "cuMemcpyHtoD cuStreamBeginCapture cuIpcOpenMemHandle cuGraphInstantiate cuDeviceGetName "
    "cuEventCreate cuMemAlloc_v2 cuNoSuchFunction cu malloc ";
static const int versions[] = {0,     1000,  2000,  3020,  4000,  7000,  10000, 10010,
                               11000, 11020, 11030, 11040, 11080, 12000, 12020, 12040,
                               12050, 12080, 13000, 13010, 13040, 13050, 99000};
static const cuuint64_t every_flag[] = {0, 1, 2, 3, 64};

/* On the simulator one pointer is one ABI, so pointers are noted by their order of appearance. */
static size_t abi_number(void **seen, void *function) {
    if (!simulated() || !function)
        return 0;
    size_t number = 0;
    while (seen[number] && seen[number] != function)
        number++;
    seen[number] = function;
    return number + 1;
}

static void observe_name(const char *name) {
    void *seen[COUNT(versions) * COUNT(every_flag) + 1] = {0};
    EACH (version, versions)
        EACH (flags, every_flag) {
            void *function = look_up(name, *version, *flags);
            note("'%s' at %d, flags %d: found %d, ABI %zu", name, *version, (int)*flags, !!function,
                 abi_number(seen, function));
            if (driver_version() < 12000)
                continue;
            CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SUCCESS;
            function = NULL;
            CUresult result = cuGetProcAddress_v2(name, &function, *version, *flags, &status);
            note("result %d, status %d, ABI %zu", result, status, abi_number(seen, function));
        }

    static const char *const suffixes[] = {"", "_v2", "_v3", "_ptsz", "_v2_ptds", "_v9"};
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    EACH (suffix, suffixes) {
        char symbol[128];
        snprintf(symbol, sizeof symbol, "%s%s", name, *suffix);
        dlerror();
        void *function = dlsym(driver, symbol);
        bool complained = dlerror();
        note("dlsym '%s': found %d, error %d, ABI %zu", symbol, !!function, complained,
             abi_number(seen, function));
    }
}

static void observe(void) {
    char *names, *more = getenv("NAMES");
    CHECK(asprintf(&names, "%s %s", usual_names, more ? more : "") > 0);
    for (char *rest = names, *name; (name = strsep(&rest, " "));)
        observe_name(name);
    free(names);
    /* A library that is not the driver has no allocator, hook or not. */
    note("in libm: %d", !!dlsym(dlopen("libm.so.6", RTLD_NOW), "cuMemAlloc_v2"));
}

int main(void) {
    return same_as_bare(observe);
}
