/* NVML, opened as monitoring tools open it. */
#ifndef NVML_VIEW_H
#define NVML_VIEW_H

#include "test.h"

#include <nvml.h>

/* Skips the test if NVML is not installed. */
void *nvml_function(const char *name);
#define NVML(function) ((__typeof__(function) *)nvml_function(#function))
#define NVML_OK(call) COMPARE(call, ==, NVML_SUCCESS)
/* Starts NVML and finds the device that CUDA knows as `ordinal`. */
nvmlDevice_t nvml_device(int ordinal);
/* Skips the test if the device has no memory figures. */
nvmlMemory_t nvml_memory(nvmlDevice_t device);

#endif
