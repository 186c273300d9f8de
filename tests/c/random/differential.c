/* The same random calls, valid and invalid, give the same answers with and without the shim.
 *
 * Left out, because the answer depends on addresses or on a difference that the compatibility page
 * lists: using a freed pointer after another allocation, running past a block's end, and the
 * amount of free memory. SEED chooses the sequence and STEPS its length. */
#include "test.h"

typedef struct {
    CUdeviceptr address;
    size_t size;
    /* -1 for stream-ordered memory, which outlives contexts. */
    int owner;
    bool written;
    uint8_t last_byte;
} block_t;

typedef struct {
    int device;
    bool primary;
    CUcontext context;
    CUstream stream, captured;
} place_t;

static uint64_t seed;
static block_t blocks[40];
static place_t places[] = {
    {.device = 0, .primary = true}, {.device = 0}, {.device = 1, .primary = true}};
/* The place whose context is current, and the one that is capturing; either may be none. */
static place_t *here, *capturing;

static uint64_t below(uint64_t bound) {
    return random_below(&seed, bound);
}

static CUstream stream_here(void) {
    return here ? here->stream : NULL;
}

static void open_place(place_t *place) {
    place->context = place->primary ? use_device(place->device) : create_context(place->device);
    place->stream = create_stream();
    place->captured = create_stream();
    here = place;
}

static size_t any_size(void) {
    static const size_t edges[] = {0, 1, 512, 513, 128 * KIB, 128 * KIB + 1, MIB, MIB + 1, 2 * MIB};
    return below(5) ? random_size(&seed, 23) : edges[below(COUNT(edges))];
}

static void allocate(block_t *block) {
    size_t size = any_size(), pitch = 0;
    CUdeviceptr address = 0;
    CUresult result;
    int owner = here ? (int)(here - places) : -1;
    note("allocating %zu bytes", size);
    switch (below(12)) {
    case 0:
        result = NOTE(cuMemAllocManaged(&address, size, below(8) ? CU_MEM_ATTACH_GLOBAL : 0));
        break;
    case 1:
        result = NOTE(cuMemAllocPitch(&address, &pitch, size / 16, 16, below(8) ? 4 : 3));
        note("pitch %zu", pitch);
        size = pitch * 15 + size / 16;
        break;
    case 2:
        if (capturing)
            return;
        result = NOTE(cuMemAllocAsync(&address, size, stream_here()));
        NOTE(cuStreamSynchronize(stream_here()));
        owner = -1;
        break;
    case 3:
        NOTE(cuMemAlloc(NULL, size));
        NOTE(cuMemAlloc(&address, (size_t)1 << 50));
        return;
    default:
        result = NOTE(cuMemAlloc(&address, size));
    }
    if (result == CUDA_SUCCESS)
        *block = (block_t){.address = address, .size = size, .owner = owner};
}

static void release(block_t *block) {
    CUdeviceptr address = block->address;
    if (below(4) || capturing) {
        if (NOTE(cuMemFree(address)) != CUDA_SUCCESS)
            return;
    } else {
        if (NOTE(cuMemFreeAsync(address, stream_here())) != CUDA_SUCCESS)
            return;
        NOTE(cuStreamSynchronize(stream_here()));
    }
    block->address = 0;
    if (!below(4))
        NOTE(cuMemFree(address));
    if (!below(8))
        note_pointer(address, 0);
}

static void misuse(block_t *block) {
    if (block->size > 1) {
        size_t offset = 1 + below(block->size - 1);
        NOTE(below(2) ? cuMemFree(block->address + offset)
                      : cuMemFreeAsync(block->address + offset, stream_here()));
    }
    NOTE(cuMemFree(below(2) ? 0 : 0x1000 + 512 * below(100)));
    NOTE(cuIpcCloseMemHandle(block->address));
}

static void copy(block_t *block) {
    CUdeviceptr last = block->address + block->size - 1;
    uint8_t byte = below(256);
    if (block->written) {
        if (NOTE(cuMemcpyDtoH(&byte, last, 1)) == CUDA_SUCCESS)
            COMPARE(byte, ==, block->last_byte);
    } else if (NOTE(cuMemcpyHtoD(last, &byte, 1)) == CUDA_SUCCESS) {
        block->written = NOTE(cuStreamSynchronize(NULL)) == CUDA_SUCCESS;
        block->last_byte = byte;
    }
}

static void inspect(block_t *block) {
    CUipcMemHandle handle;
    unsigned flag = below(2);
    CUdeviceptr inside = block->address + below(block->size);
    if (!below(4))
        NOTE(cuPointerSetAttribute(&flag, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, inside));
    if (!below(8))
        NOTE(cuIpcGetMemHandle(&handle, block->address));
    note_pointer(block->address, inside - block->address);
}

static void move(void) {
    here = below(8) ? &places[below(COUNT(places))] : NULL;
    note("moving to place %d", here ? (int)(here - places) : -1);
    CUcontext wanted = here ? here->context : NULL, current;
    OK(cuCtxSetCurrent(wanted));
    OK(cuCtxGetCurrent(&current));
    CHECK(current == wanted);
}

static void toggle_capture(void) {
    if (capturing) {
        CUgraph graph;
        here = capturing;
        OK(cuCtxSetCurrent(here->context));
        if (NOTE(cuStreamEndCapture(here->captured, &graph)) == CUDA_SUCCESS)
            OK(cuGraphDestroy(graph));
        capturing = NULL;
    } else if (here && !below(3)) {
        CUstreamCaptureMode mode = below(3);
        note("capturing in mode %d", mode);
        OK(cuStreamBeginCapture(here->captured, mode));
        capturing = here;
    }
}

static void replace_context(void) {
    if (!here || capturing)
        return;
    NOTE(here->primary ? cuDevicePrimaryCtxReset(here->device) : cuCtxDestroy(here->context));
    EACH (block, blocks)
        if (block->address && block->owner == here - places) {
            NOTE(cuMemFree(block->address));
            block->address = 0;
        }
    open_place(here);
}

static void observe(void) {
    static void (*const uses[])(block_t *) = {release, release, copy, copy, inspect, misuse};
    int devices;
    seed = setting("SEED", 1);
    OK(cuInit(0));
    OK(cuDeviceGetCount(&devices));
    if (devices == 1)
        places[2] = (place_t){.device = 0};
    EACH (place, places)
        open_place(place);

    for (uint64_t left = setting("STEPS", 3000); left; left--) {
        block_t *block = &blocks[below(COUNT(blocks))];
        uint64_t choice = below(400);
        size_t available, total = 0;
        if (choice < 1) {
            replace_context();
        } else if (choice < 25) {
            move();
        } else if (choice < 50) {
            toggle_capture();
        } else if (choice < 55) {
            NOTE(cuMemGetInfo(&available, &total));
            note("total %zu", total);
        } else if (block->address) {
            note("block %td, %zu bytes, of place %d", block - blocks, block->size, block->owner);
            uses[below(COUNT(uses))](block);
        } else {
            allocate(block);
        }
    }
    if (capturing)
        toggle_capture();
}

int main(void) {
    return same_as_bare(observe);
}
