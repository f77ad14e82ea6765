/* The layers see only Pumice's public interface, and so have these of their own. */
#pragma once

#include "pumice/detail/status.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
