/* With no limit below the device's size, a program sees the driver's figures and gets it all. */
#include "test.h"

int main(void) {
    CUcontext context = use_device(0);
    COMPARE(total_bytes(), ==, GIB);
    size_t room = free_bytes();
    COMPARE(room, ==, GIB - true_used(0));
    EACH (size, every_size)
        OK(cuMemFree(alloc(*size)));
    COMPARE(free_bytes(), ==, room);
    COMPARE(fill_up(MEDIUM) * MEDIUM, ==, room);
    free_filling();
    COMPARE(fill_up(LARGE) * LARGE, ==, room);
    free_filling();
    /* A context needs the memory that the cache has just been given. */
    OK(cuCtxDestroy(create_context(0)));
    OK(cuCtxSetCurrent(context));
    OK(cuMemFree(alloc(room)));
}
