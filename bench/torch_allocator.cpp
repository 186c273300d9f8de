// PyTorch's own caching allocator, as three C functions for replay.c.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/PeerToPeerAccess.h>

namespace allocator = c10::cuda::CUDACachingAllocator;

extern "C" void torch_start() {
    c10::cuda::detail::init_p2p_access_cache(1);
    allocator::init(1);
    // This starts the runtime, and takes no memory.
    c10::cuda::getCurrentCUDAStream().synchronize();
}

extern "C" int torch_alloc(void **block, size_t size) {
    *block = allocator::raw_alloc(size);
    return 0;
}

extern "C" int torch_free(void *block) {
    allocator::raw_delete(block);
    return 0;
}
