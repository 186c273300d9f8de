/* The first refusal says what was asked, of which limit. Probing by failure does not flood. */
#include "test.h"

int main(void) {
    CUdeviceptr block;
    record_messages();
    use_device(0);
    alloc(LARGE);
    COMPARE(messages(""), ==, 0);
    double start = now_s();
    REFUSED(cuMemAlloc(&block, 3 * GIB));
    int lines = getenv("CUOTA_QUIET") ? 0 : 1;
    COMPARE(messages(""), ==, lines);
    COMPARE(messages("out of memory"), ==, lines);
    COMPARE(messages("CUOTA_MAX"), ==, lines);
    COMPARE(messages("3 GiB") + messages("3GiB") + messages("3.0 GiB"), ==, lines);
    for (int i = 0; i < 200; i++)
        REFUSED(cuMemAlloc(&block, 3 * GIB + i));
    COMPARE(messages(""), <=, (1 + (size_t)(now_s() - start) / 10) * lines);
    COMPARE(stats(0).refusals, ==, 201);
}
