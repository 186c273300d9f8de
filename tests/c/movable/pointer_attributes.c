/* A block that has moved, or been to the host, is described as the bare driver describes its own.
 */
#include "pages.h"

static void observe(void) {
    use_device(0);
    EACH (size, every_size) {
        unsigned long long id, id_after;
        CUdeviceptr block = alloc_in_sparse_page(*size == LARGE ? 3 * MIB : *size, 1);
        OK(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, block));
        if (shimmed())
            relocate();
        note_pointer(block, 100);
        if (shimmed())
            OK(suspend());
        note_pointer(block, 100);
        OK(cuPointerGetAttribute(&id_after, CU_POINTER_ATTRIBUTE_BUFFER_ID, block));
        COMPARE(id_after, ==, id);
        OK(cuMemFree(block));
    }
}

int main(void) {
    return same_as_bare(observe);
}
