/* The vector extensions that the CPU's kernels are built for. */
#pragma once

#include <stdbool.h>

enum isa { ISA_GENERIC, ISA_AVX2 /* with FMA and F16C */, ISA_AVX512 /* F, BW, DQ and VL */ };

/* The best that this processor and its operating system support. */
enum isa cpu_isa(void);

/* Whether it has the dot products of bytes for an extension that it has: AVX-VNNI or AVX512-VNNI.
 */
bool cpu_has_vnni(enum isa isa);

const char *isa_name(enum isa isa);
