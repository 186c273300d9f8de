#include "nvml_view.h"
#include "probe.h"
#include <stdatomic.h>

static nvmlDevice_t device;

static void take_checkpoint(void) {
    need_driver(12080);
    /* Naming a result is a driver call too, and would block. */
    if (cuCheckpointProcessLock(getpid(), NULL) || cuCheckpointProcessCheckpoint(getpid(), NULL))
        skip("there is no checkpoint to ask about");
}

static void ask_nvml(void) {
    nvmlMemory_t memory;
    printf("  NVML's status: %d\n", NVML(nvmlDeviceGetMemoryInfo)(device, &memory));
}

static void ask_context(void) {
    CUcontext context;
    cuCtxGetCurrent(&context);
}

static void look_something_up(void) {
    look_up("cuEventCreate", 11000, 0);
}

static struct call {
    const char *name;
    void (*make)(void);
    atomic_bool has_returned;
    pthread_t thread;
} calls[] = {{.name = "nvmlDeviceGetMemoryInfo", .make = ask_nvml},
             {.name = "cuCtxGetCurrent", .make = ask_context},
             {.name = "cuGetProcAddress", .make = look_something_up}};

static void *make_call(void *argument) {
    struct call *call = argument;
    call->make();
    call->has_returned = true;
    return NULL;
}

static void blocking(void) {
    use_device(0);
    device = nvml_device(0);
    take_checkpoint();
    EACH (call, calls)
        CHECK(pthread_create(&call->thread, NULL, make_call, call) == 0);
    sleep_ms(1000);
    EACH (call, calls)
        printf("%s: %s\n", call->name, call->has_returned ? "returned" : "blocked");
    OK(cuCheckpointProcessRestore(getpid(), NULL));
    OK(cuCheckpointProcessUnlock(getpid(), NULL));
    EACH (call, calls)
        CHECK(pthread_join(call->thread, NULL) == 0);
}

static void exiting(void) {
    use_device(0);
    take_checkpoint();
    puts("Exiting now. If that hangs, this probe times out and fails.");
}

int main(int argc, char **argv) {
    static const probe_t probes[] = {
        {"Which calls block in a process that has checkpointed itself? cuota needs NVML.",
         blocking},
        {"Can a process exit while it is checkpointed?", exiting},
    };
    return run_probe(argc, argv, probes, COUNT(probes));
}
