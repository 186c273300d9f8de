/* Interior, double and wild frees fail as the driver's do, harm nothing, and leave a dead pointer
 * that answers as one. */
#include "test.h"

static void observe(void) {
    use_device(0);
    OK(cuMemFree(0));
    CHECK(NOTE(cuMemFree(0x1234500)) != CUDA_SUCCESS);
    EACH (size, every_size) {
        note("%zu bytes", *size);
        CUdeviceptr neighbour = alloc(*size), block = alloc(*size);
        write_words(block, *size, 1);
        write_words(neighbour, *size, 2);
        CHECK(NOTE(cuMemFree(block + 1)) != CUDA_SUCCESS);
        CHECK(NOTE(cuMemFree(block + 512)) != CUDA_SUCCESS);
        CHECK(holds_words(block, *size, 1));
        note_pointer(block, *size / 2);

        /* The first block of a page has the page's address, which the driver would accept. */
        OK(cuMemFree(neighbour));
        CHECK(NOTE(cuMemFree(neighbour)) != CUDA_SUCCESS);
        CHECK(NOTE(cuMemFreeAsync(neighbour, NULL)) != CUDA_SUCCESS);
        note_pointer(neighbour, 0);
        CUipcMemHandle handle;
        NOTE(cuIpcGetMemHandle(&handle, neighbour));
        CHECK(holds_words(block, *size, 1));

        CUdeviceptr first = alloc(*size), second = alloc(*size);
        CHECK(first != second && first != block && second != block);
    }
}

int main(void) {
    return same_as_bare(observe);
}
