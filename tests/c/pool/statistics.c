/* The C API: figures that add up, classes that count hits, and errors for bad arguments. */
#include "test.h"

static cuota_class_stats_t class_of(size_t size) {
    cuota_class_stats_t figures;
    unsigned index = 0;
    do
        OK(OPTIONAL(cuota_class_stats)(0, index++, &figures, sizeof figures));
    while (figures.size < size);
    return figures;
}

static void check_figures(void) {
    CUdeviceptr large = alloc(LARGE), kept = alloc(SMALL);
    for (int i = 0; i < 100; i++)
        OK(cuMemFree(alloc(SMALL)));
    OK(cuMemFree(large));
    OK(cuCtxSynchronize());
    cuota_stats_t figures = stats(0);
    COMPARE(figures.limit, ==, 2 * GIB);
    COMPARE(figures.live, ==, SMALL);
    COMPARE(figures.cached, >=, LARGE);
    COMPARE(figures.overhead, >, 0);
    COMPARE(figures.live + figures.cached + figures.overhead, <=, figures.charged);
    COMPARE(figures.peak, >=, figures.charged);
    COMPARE(figures.allocations, ==, 102);
    COMPARE(figures.frees, ==, 101);
    COMPARE(figures.refusals, ==, 0);

    cuota_class_stats_t small = class_of(SMALL);
    COMPARE(small.hits + small.misses, ==, 101);
    COMPARE(small.hits, >=, 99);
    COMPARE(small.live, >, 0);
    COMPARE(class_of(64 * KIB).hits, ==, 0);
    EVENTUALLY(class_of(SMALL).idle_ms >= 100);

    OK(cuMemFree(kept));
    uint64_t cached = stats(0).cached;
    /* A block that awaits its fence counts by its own size, not by the page that it will free. */
    NEAR(trim(), cached, deferred() ? 2 * MIB : 0);
    COMPARE(stats(0).cached, ==, 0);
    COMPARE(trim(), ==, 0);
}

static void check_arguments(void) {
    cuota_stats_t figures = {.charged = 12345};
    cuota_class_stats_t class_figures;
    CHECK(strchr(OPTIONAL(cuota_version)(), '.'));
    /* A program built against an older, shorter structure. */
    OK(OPTIONAL(cuota_stats)(0, &figures, sizeof figures.limit));
    CHECK(figures.limit == 2 * GIB && figures.charged == 12345);
    EXPECT(CUDA_ERROR_INVALID_VALUE, OPTIONAL(cuota_stats)(0, NULL, sizeof figures));
    EXPECT(CUDA_ERROR_INVALID_DEVICE, OPTIONAL(cuota_stats)(99, &figures, sizeof figures));
    EXPECT(CUDA_ERROR_INVALID_DEVICE, OPTIONAL(cuota_stats)(-1, &figures, sizeof figures));
    EXPECT(CUDA_ERROR_INVALID_VALUE,
           OPTIONAL(cuota_class_stats)(0, 100000, &class_figures, sizeof class_figures));
    OK(OPTIONAL(cuota_trim)(NULL));
}

int main(void) {
    use_device(0);
    check_figures();
    check_arguments();
}
