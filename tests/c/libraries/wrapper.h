/* Wraps getppid as profilers wrap malloc, but asks for the next one on every call. */
#include <dlfcn.h>
#include <unistd.h>

pid_t getppid(void) {
    pid_t (*next)(void) = dlsym(RTLD_NEXT, "getppid");
    return next && next != getppid ? next() + ADDEND : -1;
}
