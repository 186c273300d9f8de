/* A library that asks for 2 GiB by the route that the variable ROUTE names. Built with LINKED it
 * links the driver, and with EARLY it asks from its constructor. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#ifdef LINKED
__typeof__(cuMemAlloc) *stored = cuMemAlloc;
#endif

static void *find(const char *name, const char *symbol) {
    const char *route = getenv("ROUTE");
    if (!route)
        abort();
#ifdef LINKED
    if (!strcmp(route, "default"))
        return dlsym(RTLD_DEFAULT, symbol);
    if (!strcmp(route, "next"))
        return dlsym(RTLD_NEXT, symbol);
#endif
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *function = NULL;
    if (strcmp(route, "resolver") != 0)
        return dlsym(driver, symbol);
    __typeof__(cuGetProcAddress) *resolve = dlsym(driver, "cuGetProcAddress_v2");
    resolve(name, &function, 12000, 0, NULL);
    return function;
}

#define TEXT(symbol) #symbol
#define FOUND(name) ((__typeof__(name) *)find(#name, TEXT_OF(name)))
#define TEXT_OF(name) TEXT(name)

static int allocate(void) {
    CUcontext context;
    CUdeviceptr block;
    const size_t size = 2UL << 30;
    if (FOUND(cuInit)(0) || FOUND(cuDevicePrimaryCtxRetain)(&context, 0) ||
        FOUND(cuCtxSetCurrent)(context))
        return -1;
#ifdef LINKED
    const char *route = getenv("ROUTE");
    if (!strcmp(route, "call"))
        return cuMemAlloc(&block, size);
    if (!strcmp(route, "pointer"))
        return stored(&block, size);
#endif
    return FOUND(cuMemAlloc)(&block, size);
}

#ifdef EARLY
static int result;

__attribute__((constructor)) static void start(void) {
    result = allocate();
}

int run(void) {
    return result;
}
#else
int run(void) {
    return allocate();
}
#endif

/* The host defines this too. A library that is bound deeply calls its own. */
int owner(void) {
    return 'p';
}

int whose_symbol(void) {
    return owner();
}
