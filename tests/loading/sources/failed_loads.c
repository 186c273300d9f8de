/* failed_loads BAD GOOD: fails to open one library many times, and then looks into another through
 * a pointer to dlsym. In a program that is not position-independent, that pointer is its own stub.
 */
#include <dlfcn.h>

static void *(*volatile look_up)(void *, const char *);

int main(int count, char **words) {
    look_up = dlsym;
    for (int i = 0; i < 20; i++)
        if (dlopen(words[1], RTLD_NOW | RTLD_DEEPBIND))
            return 2;
    return !look_up(dlopen(words[count - 1], RTLD_NOW | RTLD_DEEPBIND), "run");
}
