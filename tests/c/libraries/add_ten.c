#define ADDEND 10
#include "wrapper.h"
