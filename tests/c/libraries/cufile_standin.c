/* Its name starts like that of a library which pins memory. Like that one, it looks the driver up
 * when it is first used, which here is at once unless STANDIN_IS_IDLE is set. */
#include <dlfcn.h>
#include <stdlib.h>

void *cufile_standin;

__attribute__((constructor)) static void start(void) {
    if (!getenv("STANDIN_IS_IDLE"))
        cufile_standin = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuInit");
}
