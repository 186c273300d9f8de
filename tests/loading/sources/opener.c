/* A library that opens the plug-in by a name that only its own RUNPATH or $ORIGIN can resolve. */
#include <dlfcn.h>
#include <stdlib.h>

static int call(const char *name) {
    int flags = RTLD_NOW | (getenv("INNER_IS_DEEP") ? RTLD_DEEPBIND : 0);
    void *plugin = dlopen(getenv("INNER"), flags);
    int (*function)(void) = plugin ? dlsym(plugin, name) : NULL;
    return function ? function() : -2;
}

int run(void) {
    return call("run");
}

int whose_symbol(void) {
    return call("whose_symbol");
}
