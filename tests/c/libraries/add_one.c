#define ADDEND 1
#include "wrapper.h"
