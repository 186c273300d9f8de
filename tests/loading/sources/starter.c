/* A plug-in that only calls cuInit, wherever that is defined. */
#include <cuda.h>

int run(void) {
    return cuInit(0);
}

int whose_symbol(void) {
    return 'p';
}
