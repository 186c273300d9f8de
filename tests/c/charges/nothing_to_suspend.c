/* A suspension that can move nothing, because every block is exported, does not report success. */
#include "pages.h"

int main(void) {
    CUipcMemHandle handle;
    use_device(0);
    OK(cuIpcGetMemHandle(&handle, alloc(LARGE)));
    EXPECT(CUDA_ERROR_NOT_READY, suspend());
    COMPARE(stats(0).obstacle, ==, GUARDED);
    COMPARE(stats(0).suspended, ==, 0);
}
