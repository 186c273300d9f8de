/* Prints cuInit's result and the driver's version, then a line for each device: total, free, name.
 */
#include "test.h"

int main(void) {
    int count;
    CUresult started = cuInit(0);
    printf("%s %d\n", result_name(started), driver_version());
    if (started != CUDA_SUCCESS)
        return 1;
    OK(cuDeviceGetCount(&count));
    for (int ordinal = 0; ordinal < count; ordinal++) {
        char name[100];
        use_device(ordinal);
        OK(cuDeviceGetName(name, sizeof name, ordinal));
        printf("%zu %zu %s\n", total_bytes(), free_bytes(), name);
    }
}
