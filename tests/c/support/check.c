#include "test.h"

#include <stdarg.h>
#include <time.h>

const size_t every_size[3] = {SMALL, MEDIUM, LARGE};

static _Thread_local char current_step[200];

void step(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(current_step, sizeof current_step, format, arguments);
    va_end(arguments);
}

/* Verdicts go to standard output and skip the exit handlers: standard error may be recorded, and
 * a kernel may still be spinning. */
void fail(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    printf("%s:%d: %s%s", basename(file), line, current_step, *current_step ? ": " : "");
    vprintf(format, arguments);
    va_end(arguments);
    puts("");
    fflush(stdout);
    _exit(1);
}

void skip(const char *reason) {
    printf("skipped: %s\n", reason);
    fflush(stdout);
    _exit(77);
}

const char *result_name(CUresult result) {
    const char *name = NULL;
    return cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unnamed error";
}

double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void sleep_ms(unsigned ms) {
    usleep(ms * 1000);
}

uint64_t random_below(uint64_t *state, uint64_t bound) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (bits ^ bits >> 31) % bound;
}

size_t random_size(uint64_t *state, unsigned bits) {
    size_t low = (size_t)1 << random_below(state, bits);
    return low + random_below(state, low + 1);
}

uint64_t setting(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

typedef struct {
    pthread_t thread;
    unsigned index;
    CUcontext context;
    void (*body)(unsigned);
} worker_t;

static void *work(void *argument) {
    worker_t *worker = argument;
    if (worker->context)
        OK(cuCtxSetCurrent(worker->context));
    worker->body(worker->index);
    return NULL;
}

void run_threads(unsigned count, void (*body)(unsigned)) {
    worker_t workers[count];
    CUcontext context = NULL;
    if (cuCtxGetCurrent(&context) != CUDA_SUCCESS)
        context = NULL;
    for (unsigned i = 0; i < count; i++) {
        workers[i] = (worker_t){.index = i, .context = context, .body = body};
        CHECK(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
    }
    for (unsigned i = 0; i < count; i++)
        pthread_join(workers[i].thread, NULL);
}

/* The loader only warns when it cannot preload, and most tests would then pass for no reason. */
__attribute__((constructor)) static void insist_on_the_shim(void) {
    if (getenv("CUOTA_POOL") && !shimmed())
        FAIL("the shim was asked for but is not loaded");
}
