/* Choosing the CPU's loop that converts a row, for other operations too. */
#pragma once

#include "backends/cpu/isa.h"
#include "kernels/move/args.h"

convert_row *convert_row_for(enum isa isa);
