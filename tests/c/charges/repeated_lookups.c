/* Libraries look a function up before every launch. Only its first look-up asks what is free. */
#include "test.h"

enum { LOOKUPS = 5000 };

int main(void) {
    CUmodule module;
    CUfunction function;
    CUdeviceptr block;
    use_device(0);
    /* The second module may get the first one's handle, and must be measured all the same. */
    for (int round = 0; round < 2; round++) {
        OK(load_heavy_module(&module, 600 * MIB));
        uint64_t before = driver_calls("cuMemGetInfo");
        for (int i = 0; i < LOOKUPS; i++)
            OK(cuModuleGetFunction(&function, module, "empty"));
        COMPARE(driver_calls("cuMemGetInfo") - before, <, LOOKUPS / 10);
        REFUSED(cuMemAlloc(&block, 600 * MIB));
        OK(cuModuleUnload(module));
    }
}
