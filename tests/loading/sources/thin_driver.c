/* A driver file that only passes calls to the one that INNER names, as WSL's does. Its functions
 * begin as a C compiler's do, which UCX needs. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdlib.h>

typedef size_t word;
static void *driver;

__attribute__((constructor)) static void load(void) {
    driver = dlopen(getenv("INNER"), RTLD_NOW);
}

#define FORWARD(name)                                                                              \
    int name(word a, word b, word c, word d, word e, word f) {                                     \
        int (*inner)(word, word, word, word, word, word) = dlsym(driver, #name);                   \
        return inner(a, b, c, d, e, f);                                                            \
    }

/* The test writes a FORWARD line for each of the simulator's functions. */
#ifdef FUNCTIONS
#include FUNCTIONS
#endif
