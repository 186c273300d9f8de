/* What the tests of the driver's checkpoint share. */
#include "pages.h"

/* Memory that no pool has, so that a movable pool too needs the checkpoint. It holds pattern 1. */
static inline CUdeviceptr outside_the_pool(size_t size) {
    CUdeviceptr block;
    size_t pitch;
    OK(cuMemAllocPitch(&block, &pitch, MIB, size / MIB, 4));
    write_pattern(block, size, 1);
    return block;
}
