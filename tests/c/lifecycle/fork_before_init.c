/* A child forked before cuInit, as by a process pool, uses the GPU under the limit. */
#include "nvml_view.h"

int main(void) {
    /* Frameworks count devices through NVML precisely so that they can still fork. */
    NVML_OK(NVML(nvmlInit_v2)());
    CHECK(look_up("cuMemAlloc", 3020, 0));
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid)
        join_process(pid);
    CUdeviceptr block;
    use_device(0);
    COMPARE(total_bytes(), ==, 2 * GIB);
    REFUSED(cuMemAlloc(&block, 2 * GIB));
    OK(cuMemFree(alloc(GIB)));
    EVENTUALLY(stats(0).cached == 0);
}
