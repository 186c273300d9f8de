/* The first cuInit and the first start of NVML fail. After the second, limits work. */
#include "nvml_view.h"

int main(void) {
    CHECK(NVML(nvmlInit_v2)() != NVML_SUCCESS);
    CHECK(cuInit(0) != CUDA_SUCCESS);
    use_device(0);
    COMPARE(total_bytes(), ==, GIB);
    COMPARE(nvml_memory(nvml_device(0)).total, ==, GIB);
    CHECK(fill_up(LARGE) > 100);
    check_limit_held(0, 0);
}
