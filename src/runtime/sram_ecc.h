/* Keeps code that is wrong under SRAM ECC off the chips that have it on.
 *
 * With ECC, a load into half a register (a "d16" load) clears the other half. clang knows that when
 * it compiles for gfx906, and avoids such loads. For gfx9-generic it uses them, and yet ROCm loads
 * that code on gfx906 in either mode. A bundle may also hold gfx9-generic's code under the name
 * gfx906, which the first release's `pumice cc --by-family` wrote. So the label cannot decide, and
 * the instructions do. */
#pragma once

#include <stddef.h>

#include "base/status.h"

/* Fails if `code`, which is labelled `code_id`, would compute wrongly on the device `device_id`. */
pumice_status sram_ecc_check(const char *device_id, const char *code_id, const void *code,
                             size_t bytes);
