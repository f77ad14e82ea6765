/* Copies, fills and conversions of rows, on any GPU.
 *
 * A thread owns one unit of one row: 16 bytes, which is the widest access, or 8 values, which is
 * that many bytes of halves. Threads are numbered straight through the rows. There is no shared
 * memory (LDS). */
#include <pumice/kernel.h>

#include "kernels/float_types.h"
#include "kernels/move/args.h"

struct unit {
    bool exists;
    int64_t index; /* in its row */
    char *to_row;
    const char *from_row;
};

PUMICE_INLINE struct unit find_unit(const move_args *args)
{
    uint64_t id = (uint64_t)pumice_global_thread(), per_row = (uint64_t)args->units_per_row;
    int64_t row = args->rows == 1 ? id >= per_row : (int64_t)(id / per_row);
    if (row >= args->rows)
        return (struct unit){.exists = false};
    return (struct unit){true, (int64_t)id - row * args->units_per_row,
                         (char *)args->to + row * args->to_pitch,
                         (const char *)args->from + row * args->from_pitch};
}

/* Units are cut where the destination is aligned, so only a row's two ends go byte by byte. */
PUMICE_INLINE void write_unit(const move_args *args, bool filling)
{
    struct unit unit = find_unit(args);
    if (!unit.exists)
        return;
    int64_t start =
        unit.index * MOVE_UNIT_BYTES - (int64_t)((uintptr_t)unit.to_row % MOVE_UNIT_BYTES);
    int64_t end = start + MOVE_UNIT_BYTES;
    if (start >= 0 && end <= args->row_length) {
        pumice_u32x4 bits = filling
                                ? __builtin_bit_cast(pumice_u32x2, args->pattern).xyxy
                                : pumice_load_bits_any(unit.from_row + start, MOVE_UNIT_BYTES, 1);
        pumice_store_bits(unit.to_row + start, MOVE_UNIT_BYTES, bits);
        return;
    }
    PUMICE_NO_UNROLL
    for (int64_t at = start < 0 ? 0 : start; at < end && at < args->row_length; at++) {
        pumice_u32x4 byte = filling ? (uint32_t)(args->pattern >> at % 8 * 8)
                                    : pumice_load_bits(unit.from_row + at, 1);
        pumice_store_bits(unit.to_row + at, 1, byte);
    }
}

PUMICE_KERNEL(copy, move_args, args)
{
    write_unit(args, false);
}

/* The host has checked that each row starts on a multiple of the pattern's size. `from` is `to`. */
PUMICE_KERNEL(fill, move_args, args)
{
    write_unit(args, true);
}

PUMICE_INLINE void convert_values(const move_args *args, struct unit unit, int64_t at, int count)
{
    pumice_f32x8 values;
    DISPATCH_FLOAT_TYPE(
        args->from_type, type,
        values = pumice_load_any(unit.from_row + pumice_type_bytes(type) * at, type, count));
    DISPATCH_FLOAT_TYPE(
        args->to_type, type,
        pumice_store_any(unit.to_row + pumice_type_bytes(type) * at, type, count, values));
}

PUMICE_KERNEL(convert, move_args, args)
{
    struct unit unit = find_unit(args);
    if (!unit.exists)
        return;
    int64_t start = unit.index * CONVERT_UNIT_VALUES;
    if (start + CONVERT_UNIT_VALUES <= args->row_length) {
        convert_values(args, unit, start, CONVERT_UNIT_VALUES);
        return;
    }
    PUMICE_NO_UNROLL
    for (int64_t at = start; at < args->row_length; at++)
        convert_values(args, unit, at, 1);
}
