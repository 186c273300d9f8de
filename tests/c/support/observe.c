#include "test.h"

#include <sys/mman.h>

bool simulated(void) {
    return OPTIONAL(cusim_used);
}

bool shimmed(void) {
    return OPTIONAL(cuota_version);
}

static bool pool_is(const char *mode) {
    const char *pool = getenv("CUOTA_POOL");
    return pool && strcmp(pool, mode) == 0;
}

bool pooled(void) {
    return shimmed() && !pool_is("off");
}

bool movable(void) {
    return pool_is("movable");
}

bool deferred(void) {
    const char *frees = getenv("CUOTA_FREE");
    return frees && strcmp(frees, "deferred") == 0;
}

cuota_stats_t stats(int ordinal) {
    cuota_stats_t figures;
    CHECK(shimmed());
    OK(OPTIONAL(cuota_stats)(ordinal, &figures, sizeof figures));
    return figures;
}

uint64_t trim(void) {
    uint64_t released = 0;
    if (shimmed())
        OK(OPTIONAL(cuota_trim)(&released));
    return released;
}

uint64_t true_used(int ordinal) {
    return OPTIONAL(cusim_process_used)(OPTIONAL(cusim_physical_device)(ordinal), 0);
}

uint64_t true_peak(int ordinal) {
    return OPTIONAL(cusim_process_peak)(OPTIONAL(cusim_physical_device)(ordinal), 0);
}

uint64_t driver_calls(const char *names) {
    return OPTIONAL(cusim_calls)(names);
}

void check_limit_held(int ordinal, size_t overshoot) {
    if (simulated())
        COMPARE(true_peak(ordinal), <=, stats(ordinal).limit + overshoot);
}

void check_account(int ordinal) {
    if (!simulated() || !shimmed())
        return;
    /* The housekeeper may be between its driver call and its refund. */
    for (double end = now_s() + 30; now_s() < end; sleep_ms(5))
        if (stats(ordinal).charged == true_used(ordinal))
            return;
    COMPARE(stats(ordinal).charged, ==, true_used(ordinal));
}

static int recording = -1, real_stderr = -1;
static off_t passed_on;

void record_messages(void) {
    real_stderr = dup(STDERR_FILENO);
    recording = memfd_create("stderr", 0);
    CHECK(real_stderr >= 0 && recording >= 0 && dup2(recording, STDERR_FILENO) >= 0);
}

int messages(const char *text) {
    static char all[1 << 16];
    ssize_t size = pread(recording, all, sizeof all - 1, 0);
    CHECK(size >= 0);
    all[size] = 0;
    passed_on += write(real_stderr, all + passed_on, size - passed_on);
    int found = 0;
    for (char *rest = all, *line; (line = strsep(&rest, "\n"));)
        found += strncmp(line, "cuota: ", 7) == 0 && strstr(line, text);
    return found;
}
