/* A program registers its own cache through the C API. */
#include "test.h"
#include <dirent.h>
#include <stdatomic.h>

static _Atomic CUdeviceptr cached;
static _Atomic CUstream spins_in;
static atomic_int releases, slow_ms;
static atomic_bool releasing, ends_thread;

static int measure(void *data, int device, cuota_provider_usage_t *usage) {
    CHECK(data == &cached && device == 0);
    usage->cached = cached ? LARGE : 0;
    return 0;
}

static int release(void *data, int device) {
    CHECK(data == &cached && device == 0);
    releasing = true;
    if (ends_thread)
        pthread_exit(NULL);
    sleep_ms((unsigned)slow_ms);
    OK(cuCtxSynchronize());
    volatile uint32_t *flag = spins_in ? begin_spin(spins_in) : NULL;
    OK(cuMemFree(cached));
    if (flag)
        end_spin(flag);
    cached = 0;
    releases++;
    releasing = false;
    return 0;
}

static bool has_providers_thread(void) {
    DIR *tasks = opendir("/proc/self/task");
    bool found = false;
    CHECK(tasks);
    for (struct dirent *task; (task = readdir(tasks));) {
        char path[300], name[32] = "";
        (void)snprintf(path, sizeof path, "/proc/self/task/%s/comm", task->d_name);
        FILE *file = fopen(path, "r");
        if (file) {
            found |= fgets(name, sizeof name, file) && strcmp(name, "cuota-caches\n") == 0;
            (void)fclose(file);
        }
    }
    closedir(tasks);
    return found;
}

static void *trim_meanwhile(void *unused) {
    trim();
    return unused;
}

static CUresult begin_and_end_capture(CUstream stream, CUdeviceptr block, bool trims) {
    CUgraph graph;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(!releasing);
    if (trims)
        trim();
    launch_fill(block, SMALL, 7, stream);
    return cuStreamEndCapture(stream, &graph);
}

int main(void) {
    uint64_t id;
    pthread_t thread;
    EXPECT(CUDA_ERROR_NOT_INITIALIZED,
           OPTIONAL(cuota_register_provider)(measure, release, &cached, &id));
    use_device(0);
    load_kernels();
    CUstream stream = create_stream();
    CUdeviceptr block = alloc(SMALL);
    EXPECT(CUDA_ERROR_INVALID_VALUE, OPTIONAL(cuota_register_provider)(measure, NULL, NULL, &id));

    step("without Python or a provider there is no thread for them");
    trim();
    CHECK(!has_providers_thread());

    step("a trim releases");
    cached = alloc(LARGE);
    OK(OPTIONAL(cuota_register_provider)(measure, release, &cached, &id));
    COMPARE(trim(), ==, LARGE);
    COMPARE(releases, ==, 1);
    CHECK(has_providers_thread());

    step("no release begins during a capture");
    cached = alloc(LARGE);
    OK(begin_and_end_capture(stream, block, true));
    COMPARE(releases, ==, 1);

    step("a capture waits for a release that is under way");
    slow_ms = 300;
    CHECK(pthread_create(&thread, NULL, trim_meanwhile, NULL) == 0);
    EVENTUALLY(releasing || releases == 2);
    OK(begin_and_end_capture(stream, block, false));
    COMPARE(releases, ==, 2);
    CHECK(pthread_join(thread, NULL) == 0);

    step("no release begins behind a kernel that may be waiting for the program");
    slow_ms = 0;
    cached = alloc(LARGE);
    volatile uint32_t *flag = begin_spin(stream);
    if (pooled()) {
        trim();
        COMPARE(releases, ==, 2);
    }
    end_spin(flag);
    OK(cuCtxSynchronize());

    step("a provider's free does not wait for a kernel that begins meanwhile");
    spins_in = pooled() ? stream : NULL;
    trim();
    COMPARE(releases, ==, 3);

    step("nothing is called after unregistering");
    cached = alloc(LARGE);
    OK(OPTIONAL(cuota_unregister_provider)(id));
    EXPECT(CUDA_ERROR_INVALID_VALUE, OPTIONAL(cuota_unregister_provider)(id));
    trim();
    COMPARE(releases, ==, 3);

    step("a provider that ends its thread, as a finalising Python does, ends nothing else");
    ends_thread = true;
    OK(OPTIONAL(cuota_register_provider)(measure, release, &cached, &id));
    CHECK(pthread_create(&thread, NULL, trim_meanwhile, NULL) == 0);
    EVENTUALLY(releasing);
    sleep_ms(100);
    CHECK(pthread_detach(thread) == 0 && has_providers_thread());
}
