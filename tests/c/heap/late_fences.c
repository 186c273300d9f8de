/* Behind busy neighbours a fence waits for a time slice, which outlasts the housekeeper's pause.
 * An idle process is still trimmed, and suspended if it has asked to be. */
#include "test.h"

int main(void) {
    use_device(0);
    CUdeviceptr kept = alloc(LARGE);
    write_words(kept, LARGE, 3);
    OK(cuMemFree(alloc(LARGE)));
    EVENTUALLY(stats(0).cached == 0);
    if (getenv("CUOTA_SUSPEND_AFTER"))
        EVENTUALLY(stats(0).suspended);
    CHECK(holds_words(kept, LARGE, 3));
}
