/* A limit that the context alone exceeds is explained, and free memory is 0 rather than wrapped. */
#include "nvml_view.h"

int main(void) {
    CUdeviceptr block;
    record_messages();
    use_device(0);
    COMPARE(messages("context"), ==, 1);
    COMPARE(total_bytes(), ==, 16 * MIB);
    COMPARE(free_bytes(), ==, 0);
    EACH (size, every_size)
        REFUSED(cuMemAlloc(&block, *size));
    nvmlMemory_t memory = nvml_memory(nvml_device(0));
    COMPARE(memory.free, ==, 0);
    COMPARE(memory.used, ==, memory.total);
}
