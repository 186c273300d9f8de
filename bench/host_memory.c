/* Bytes of the process's malloc heap for each live block: after a run, and after ten such runs. */
#include "churn.h"
#include <malloc.h>

enum { LIVE = 100000, RUN = 1000000 };

static double heap_bytes(void) {
    struct mallinfo2 info = mallinfo2();
    return (double)(info.uordblks + info.hblkhd);
}

int main(void) {
    draw_sizes();
    start_cuda();
    double before = heap_bytes() + LIVE * sizeof(CUdeviceptr);
    struct churn churn = start_churn(CUDA, LIVE);
    run_churn(CUDA, &churn, RUN);
    double usual = heap_bytes() - before;
    run_churn(CUDA, &churn, 9 * RUN);
    printf("{\"usual\": %f, \"long\": %f}\n", usual / LIVE, (heap_bytes() - before) / LIVE);
    free(churn.blocks);
    return 0;
}
