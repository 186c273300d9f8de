/* A probe asks the bare driver a question that its documentation leaves open, and prints what it
 * saw. It has no right answer. scripts/gpu-check runs each in a process of its own. */
#ifndef PROBE_H
#define PROBE_H

#include "test.h"

typedef struct {
    const char *question;
    void (*ask)(void);
} probe_t;

CUresult show_result(const char *label, CUresult result);
#define SHOW(call) show_result(#call, call)
/* The whole of main. Lists the questions, or asks the one whose position is the argument. */
int run_probe(int argc, char **argv, const probe_t *probes, size_t count);
/* Creates a handle on device 0. */
CUmemGenericAllocationHandle create_handle(size_t size);
size_t granularity(void);

#endif
