/* Every way of taking device memory, behind one interface. */
#ifndef ALLOCATORS_H
#define ALLOCATORS_H

#include "test.h"

/* The caller fills in the first three fields; the device's context must be current. */
typedef struct {
    size_t size;
    int device;
    CUstream stream;
    CUdeviceptr address;
    void *object;
} holding_t;

typedef struct {
    const char *name;
    /* Holds nothing if it fails. It may round the size up. */
    CUresult (*take)(holding_t *);
    void (*give_back)(holding_t *);
    /* The size is known only afterwards, so one call may pass the limit by what it asked for,
     * rounded up to 32 MiB. The others may pass it by a page of the driver's. */
    bool measured;
} allocator_t;

extern const allocator_t allocators[13];
size_t overshoot_of(const allocator_t *allocator, size_t size);
/* Gives back what the driver's pools and the shim keep for the current device. */
void drop_caches(int ordinal);

#endif
