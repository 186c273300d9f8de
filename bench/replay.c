/* replay FILE [LIBRARY]: replays allocations through the driver API, or through
 * torch_allocator.cpp. The file holds pairs of 64-bit numbers: a block's number, and its size or 0
 * for its free. */
#include "bench.h"
#include <cusim.h>
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    uint64_t block, size;
} event_t;

static const char *const MEMORY_CALLS =
    "cuMemAlloc,cuMemFree,cuMemCreate,cuMemMap,cuMemSetAccess,cuMemUnmap,cuMemRelease";

int main(int argc, char **argv) {
    struct stat status;
    FILE *file = fopen(argv[1], "rb");
    MUST(file && stat(argv[1], &status) == 0);
    size_t count = status.st_size / sizeof(event_t);
    event_t *events = malloc(status.st_size);
    CUdeviceptr *blocks = calloc(count, sizeof *blocks);
    MUST(events && blocks && fread(events, sizeof *events, count, file) == count);
    MUST(fclose(file) == 0);

    CUresult (*allocate)(CUdeviceptr *, size_t) = cuMemAlloc;
    CUresult (*release)(CUdeviceptr) = cuMemFree;
    start_cuda();
    if (argc > 2) {
        void *library = dlopen(argv[2], RTLD_NOW);
        MUST(library);
        ((void (*)(void))dlsym(library, "torch_start"))();
        allocate = dlsym(library, "torch_alloc");
        release = dlsym(library, "torch_free");
    }
    uint64_t context = cusim_used(0), refusals = 0;
    cusim_reset_calls();
    double began = now_ns();
    for (const event_t *event = events; event < events + count; event++) {
        CUdeviceptr *block = &blocks[event->block];
        if (event->size)
            refusals += allocate(block, event->size) != CUDA_SUCCESS;
        else if (*block)
            OK(release(*block));
    }
    double ns = now_ns() - began;
    printf("{\"ns\": %f, \"held\": %lu, \"calls\": %lu, \"refusals\": %lu, \"context\": %lu}\n", ns,
           cusim_process_peak(0, getpid()) - context, cusim_calls(MEMORY_CALLS), refusals, context);
    free(blocks);
    free(events);
    return 0;
}
