/* A library whose IFUNC resolver calls dlsym, which it does before a preloaded library is
 * relocated. */
#include <dlfcn.h>

static int absent(void) {
    return 0;
}

static int (*resolve(void))(void) {
    void *found = dlsym(RTLD_DEFAULT, "no_such_function");
    return found ? found : (void *)absent;
}

static int chosen(void) __attribute__((ifunc("resolve")));

int run(void) {
    return chosen();
}
