/* host PLUGIN FLAGS [NAMESPACE]: prints what the plug-in's allocation gave, and whose symbol it
 * uses. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int owner(void) {
    return 'h';
}

int main(int count, char **words) {
    int flags = (int)strtol(words[2], NULL, 10);
    void *plugin =
        count > 3 ? dlmopen(strtol(words[3], NULL, 10), words[1], flags) : dlopen(words[1], flags);
    if (!plugin)
        return puts(dlerror());
    int (*run)(void) = dlsym(plugin, "run"), (*whose)(void) = dlsym(plugin, "whose_symbol");
    printf("%d %s\n", run(), whose() == 'p' ? "own" : "host's");
}
