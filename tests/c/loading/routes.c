/* However a program finds the allocator, the limit holds. */
#include "test.h"

typedef CUresult (*resolver_v1_t)(const char *, void **, int, cuuint64_t);
typedef __typeof__(cuGetProcAddress) *resolver_v2_t;

static void check_route(__typeof__(cuMemAlloc) *take, __typeof__(cuMemFree) *give_back,
                        __typeof__(cuMemGetInfo) *info) {
    CUdeviceptr block;
    size_t available, total;
    CHECK(take && give_back && info);
    OK(info(&available, &total));
    COMPARE(total, ==, 2 * GIB);
    REFUSED(take(&block, 2 * GIB));
    OK(take(&block, LARGE));
    COMPARE(stats(0).allocations, ==, stats(0).frees + 1);
    OK(give_back(block));
    COMPARE(stats(0).allocations, ==, stats(0).frees);
}

static void *resolve(void *resolver, int abi, const char *name, int version, cuuint64_t flags) {
    void *function = NULL;
    CHECK(resolver);
    if (abi < 12000)
        OK(((resolver_v1_t)resolver)(name, &function, version, flags));
    else
        OK(((resolver_v2_t)resolver)(name, &function, version, flags, NULL));
    return function;
}

/* Also follows the resolver through itself, `depth` times, into each of its ABIs. */
static void check_resolver(void *resolver, int abi, int depth) {
    const int versions[] = {3020, driver_version()};
    for (cuuint64_t flags = 0; flags <= 2; flags++)
        EACH (version, versions)
            check_route(resolve(resolver, abi, "cuMemAlloc", *version, flags),
                        resolve(resolver, abi, "cuMemFree", *version, flags),
                        resolve(resolver, abi, "cuMemGetInfo", *version, flags));
    static const int abis[] = {11030, 12000};
    EACH (next, abis)
        if (depth && *next <= driver_version())
            check_resolver(resolve(resolver, abi, "cuGetProcAddress", *next, 0), *next, depth - 1);
}

static void check_handle(const char *name, void *handle) {
    step("%s", name);
    check_route(dlsym(handle, "cuMemAlloc_v2"), dlsym(handle, "cuMemFree_v2"),
                dlsym(handle, "cuMemGetInfo_v2"));
    check_resolver(dlsym(handle, "cuGetProcAddress"), 11030, 2);
    if (driver_version() >= 12000)
        check_resolver(dlsym(handle, "cuGetProcAddress_v2"), 12000, 2);
}

int main(void) {
    use_device(0);
    step("linked");
    check_route(cuMemAlloc, cuMemFree, cuMemGetInfo);
    check_route(look_up("cuMemAlloc", 3020, 0), look_up("cuMemFree", 3020, 0),
                look_up("cuMemGetInfo", 3020, 0));
    check_handle("RTLD_DEFAULT", RTLD_DEFAULT);
    check_handle("RTLD_NEXT", RTLD_NEXT);
    check_handle("the program's handle", dlopen(NULL, RTLD_NOW));
    check_handle("libcuda.so.1", dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL));
    check_handle("RTLD_NOLOAD", dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
    void *unversioned = dlopen("libcuda.so", RTLD_NOW | RTLD_GLOBAL);
    if (unversioned)
        check_handle("libcuda.so", unversioned);
    check_limit_held(0, 0);
}
