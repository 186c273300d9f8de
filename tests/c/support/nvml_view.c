#include "nvml_view.h"

void *nvml_function(const char *name) {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        skip("needs NVML");
    void *function = dlsym(library, name);
    CHECK(function);
    return function;
}

nvmlDevice_t nvml_device(int ordinal) {
    CUuuid uuid;
    char text[48] = "GPU", *end = text + 3;
    OK(cuDeviceGetUuid(&uuid, ordinal));
    for (int i = 0; i < 16; i++) {
        bool dash = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        end += sprintf(end, "%s%02x", dash ? "-" : "", (unsigned char)uuid.bytes[i]);
    }
    nvmlDevice_t device;
    NVML_OK(NVML(nvmlInit_v2)());
    if (NVML(nvmlDeviceGetHandleByUUID)(text, &device) != NVML_SUCCESS) {
        CHECK(!simulated());
        skip("NVML does not know the device by this name, as under MIG");
    }
    return device;
}

nvmlMemory_t nvml_memory(nvmlDevice_t device) {
    nvmlMemory_t memory;
    nvmlReturn_t result = NVML(nvmlDeviceGetMemoryInfo)(device, &memory);
    if (result == NVML_ERROR_NOT_SUPPORTED)
        skip("NVML has no memory figures");
    NVML_OK(result);
    return memory;
}
