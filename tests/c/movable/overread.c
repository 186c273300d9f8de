/* 128 KiB can be read from the start of every live block, even one just before a piece that has
 * nothing else in it. */
#include "pages.h"

#define REACH (128 * KIB)

static CUdeviceptr blocks[8192], sum;
static size_t kept;

static void read_past_each(void) {
    uint64_t words = REACH / 4;
    for (size_t i = 0; i < kept; i++)
        OK(launch("checksum", NULL, (void *[]){&blocks[i], &words, &sum}));
    OK(cuCtxSynchronize());
}

int main(void) {
    use_device(0);
    load_kernels();
    sum = alloc(PIECE);
    EACH (block, blocks)
        *block = alloc(SMALL);
    EACH (block, blocks) {
        if (*block % (4 * PIECE) == PIECE - SMALL)
            blocks[kept++] = *block;
        else
            OK(cuMemFree(*block));
    }
    COMPARE(kept, >=, 3);
    relocate();
    read_past_each();
    OK(suspend());
    read_past_each();
}
