#include "ops/move/move.h"

#include <string.h>

#include "base/util.h"
#include "ops/launcher.h"

pumice_status move_launch(pumice_queue *queue, const char *name, move_args args)
{
    if (strcmp(name, "convert") == 0) {
        args.units_per_row = divide_up(args.row_length, CONVERT_UNIT_VALUES);
    } else { /* a row that starts inside a unit may need one more */
        bool aligned = is_aligned(args.to, MOVE_UNIT_BYTES) &&
                       (args.rows == 1 || args.to_pitch % MOVE_UNIT_BYTES == 0);
        args.units_per_row = divide_up(args.row_length, MOVE_UNIT_BYTES) + !aligned;
    }
    return launch_threads(&(struct launcher){queue}, VARIANT(FAMILY_MOVE), name,
                          args.rows * args.units_per_row, &args, sizeof args);
}

pumice_status move_copy(pumice_queue *queue, const struct copy *copy)
{
    return move_launch(queue, "copy",
                       (move_args){.to = copy->to,
                                   .from = copy->from,
                                   .to_pitch = (int64_t)copy->to_pitch,
                                   .from_pitch = (int64_t)copy->from_pitch,
                                   .rows = (int64_t)copy->rows,
                                   .row_length = (int64_t)copy->row_bytes});
}

convert_row *convert_row_for(enum isa isa)
{
    switch (isa) {
#if defined(__x86_64__)
    case ISA_AVX512: return convert_row_avx512;
    case ISA_AVX2:   return convert_row_avx2;
#endif
    default: return convert_row_generic;
    }
}
