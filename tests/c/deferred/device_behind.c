/* A freed block comes back even if the device is always further behind than the housekeeper's
 * period, so that each of its looks finds the last fence still ahead. */
#include "test.h"

int main(void) {
    use_device(0);
    CUdeviceptr first = alloc(LARGE);
    OK(cuMemFree(first));
    EVENTUALLY((sleep_ms(500), alloc(LARGE) == first));
}
