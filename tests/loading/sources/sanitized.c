/* Uses CUDA from a thread if it is given an argument, and overruns a block if that is "overrun". */
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef OWN_OPTIONS
const char *__asan_default_options(void) {
    return "exitcode=42";
}
#endif

static void *allocate(void *unused) {
    CUcontext context;
    CUdeviceptr block;
    if (!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context))
        printf("%d %d\n", cuMemAlloc(&block, 4096), cuMemAlloc(&block, 2UL << 30));
    return unused;
}

int main(int count, char **words) {
    Dl_info shim;
    pthread_t thread;
    if (dladdr(dlsym(RTLD_DEFAULT, "cuota_version"), &shim))
        puts(shim.dli_fname);
    if (count > 1 && !strcmp(words[1], "overrun")) {
        volatile char *block = malloc(count);
        block[count] = 0; // NOLINT(clang-analyzer-security.ArrayBound): the fault to be found
        free((void *)block);
    } else if (count > 1 && !pthread_create(&thread, NULL, allocate, NULL)) {
        pthread_join(thread, NULL);
    }
}
