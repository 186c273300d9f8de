/* The housekeeper's first trim needs nothing from the loader, which a plug-in's constructor holds
 * while it waits to pass the gate. */
#include "test.h"

int main(void) {
    use_device(0);
    OK(cuMemFree(alloc(LARGE)));
    void *plugin = dlopen(getenv("PLUGIN"), RTLD_NOW);
    CHECK(plugin);
    OK(*(CUresult *)dlsym(plugin, "slow_start_result"));
    EVENTUALLY(stats(0).driver_frees > 0);
}
