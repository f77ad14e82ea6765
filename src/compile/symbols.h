/* Finding what a kernel uses and nothing defines. Such code compiles, and then fails to load. */
#pragma once

#include "compile/pack.h"

enum { NAMES_BYTES = 512 };

/* Adds to the list the image's undefined symbols, but for those that its loader supplies. */
void symbols_list_undefined(const struct image_source *image, char names[NAMES_BYTES]);

/* Adds to the list the maths functions, such as sin, whose intrinsics a file of LLVM's text
 * declares. */
void symbols_list_maths(const char *path, char names[NAMES_BYTES]);
