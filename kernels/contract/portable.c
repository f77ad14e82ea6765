/* Elementwise products, sums and copies of tensors, on any GPU. They are worked out in TYPE, which
 * is f32 or f64.
 *
 * The time goes in moving the tensors. The host has put first the axis along which their elements
 * are neighbours, so neighbouring threads take neighbouring places. A thread takes a strip of
 * places at a time, along an axis that the host has chosen. */
#include "kernels/contract/strips.h"
#include "kernels/nvidia/pdl.h"

typedef real partial_sum;

#include "kernels/parts.h"

_Static_assert(PUMICE_BLOCK_THREADS == SWEEP_THREADS, "the host plans for this many");
_Static_assert(RESULT_STRIP == PACKED_HALVES, "a strip of halves is stored as one vector");
_Static_assert(TILE_WIDTH *TILE_HEIGHT == SWEEP_THREADS * RESULT_STRIP, "a strip to a thread");

/* Where a strip starts, and how many of its places exist. */
struct place {
    int64_t offsets[TENSORS];
    int count;
};

PUMICE_INLINE struct place moved(struct place place, const struct swept_axis *axis, uint32_t by)
{
    FOR_EACH (tensor, TENSORS)
        place.offsets[tensor] += by * axis->steps[tensor];
    return place;
}

PUMICE_INLINE struct place locate(const sweep_args *args, struct axis_range range,
                                  struct place place, uint32_t number, uint32_t length)
{
    PUMICE_NO_UNROLL
    for (int i = range.first; i < range.end; i++) {
        uint32_t coordinate = coordinate_on(&args->axes[i], &number);
        if (length > 1 && i == args->strips.axis) {
            uint32_t bits = args->strips.gap_bits;
            coordinate += (coordinate >> bits << bits) * (length - 1);
            place.count = ((int32_t)(args->strips.size - 1 - coordinate) >> bits) + 1;
        }
        place = moved(place, &args->axes[i], coordinate);
    }
    return place;
}

PUMICE_INLINE struct strip strip_at(const sweep_args *args, enum tensor tensor, struct place place)
{
    return strip_of(args, tensor, place.offsets[tensor], args->strips.steps[tensor], place.count);
}

PUMICE_INLINE void finish(const sweep_args *args, struct place place, real *values, int length)
{
    struct strip c = strip_at(args, OF_C, place);
    FOR_EACH (i, length)
        values[i] *= (real)args->alpha;
    if ((real)args->beta != 0) {
        real old[RESULT_STRIP];
        start_loads(c, old, length);
        widen(c, old, length);
        FOR_EACH (i, length)
            values[i] += (real)args->beta * old[i];
    }
    store(c, values, length);
}

/* ---- Results of one term each ---- */

/* A thread's place in a tile that is `lanes` threads across, if its strip runs down the tile. */
struct in_tile {
    uint32_t across, down;
};

PUMICE_INLINE struct in_tile place_in_tile(uint32_t lanes)
{
    uint32_t thread = (uint32_t)pumice_thread();
    return (struct in_tile){thread % lanes, thread / lanes * RESULT_STRIP};
}

/* Trades a strip along the first axis for one along the second, through shared memory (LDS). */
PUMICE_INLINE void turn(real *values)
{
    PUMICE_SHARED real tile[TILE_WIDTH][TILE_HEIGHT + 1];
    struct in_tile from = place_in_tile(TILE_HEIGHT), to = place_in_tile(TILE_WIDTH);
    FOR_EACH (i, RESULT_STRIP)
        tile[from.down + i][from.across] = values[i];
    pumice_barrier();
    FOR_EACH (i, RESULT_STRIP)
        values[i] = tile[to.across][to.down + i];
    pumice_barrier();
}

/* Loads the operands' strips, and stores their product. `turns`, unless NULL, says which to turn.
 */
PUMICE_INLINE void multiply(const sweep_args *args, struct strip a, struct strip b,
                            const uint32_t turns[2], struct place place)
{
    real values[RESULT_STRIP], factors[RESULT_STRIP];
    pdl_begin();
    start_loads(a, values, RESULT_STRIP);
    if (args->data[OF_B])
        start_loads(b, factors, RESULT_STRIP);
    widen(a, values, RESULT_STRIP);
    if (turns && turns[OF_A])
        turn(values);
    if (args->data[OF_B]) {
        widen(b, factors, RESULT_STRIP);
        if (turns && turns[OF_B])
            turn(factors);
        FOR_EACH (i, RESULT_STRIP)
            values[i] *= factors[i];
    }
    finish(args, place, values, RESULT_STRIP);
}

PUMICE_KERNEL(elementwise, sweep_args, args)
{
    if (pumice_global_thread() >= args->results.count)
        return;
    struct place place = locate(args, args->results, (struct place){.count = 1},
                                (uint32_t)pumice_global_thread(), RESULT_STRIP);
    struct strip a = broadcast(strip_at(args, OF_A, place));
    struct strip b = broadcast(strip_at(args, OF_B, place));
    multiply(args, a, b, NULL, place);
}

PUMICE_INLINE struct strip strip_in_tile(const sweep_args *args, enum tensor tensor,
                                         struct place place, struct place turned)
{
    bool turns = args->tiles.turns[tensor];
    int64_t across = args->axes[0].steps[tensor], down = args->axes[1].steps[tensor];
    return strip_of(args, tensor, turns ? turned.offsets[tensor] : place.offsets[tensor],
                    turns ? across : down, turns ? turned.count : place.count);
}

/* A block takes a tile of the first two axes. C's elements are neighbours along the first, and
 * those of a turned operand along the second, so threads read that operand the other way round. */
PUMICE_KERNEL(transpose, sweep_args, args)
{
    if (pumice_block() >= args->blocks)
        return;
    const struct swept_axis *first = &args->axes[0], *second = &args->axes[1];
    uint32_t number = (uint32_t)pumice_block();
    uint32_t x = coordinate_on(first, &number) * TILE_WIDTH;
    uint32_t y = coordinate_on(second, &number) * TILE_HEIGHT;
    int32_t width = (int32_t)(args->tiles.width - x), height = (int32_t)(args->strips.size - y);
    struct place corner = moved(moved((struct place){0}, first, x), second, y);
    corner = locate(args, (struct axis_range){2, args->results.end}, corner, number, 1);

    struct in_tile at = place_in_tile(TILE_WIDTH);
    struct place place = moved(moved(corner, first, at.across), second, at.down);
    place.count = (int32_t)at.across < width ? height - (int32_t)at.down : 0;
    at = place_in_tile(TILE_HEIGHT);
    struct place turned = moved(moved(corner, second, at.across), first, at.down);
    turned.count = (int32_t)at.across < height ? width - (int32_t)at.down : 0;

    struct strip a = strip_in_tile(args, OF_A, place, turned);
    struct strip b = strip_in_tile(args, OF_B, place, turned);
    multiply(args, a, b, args->tiles.turns, place);
}

/* ---- Sums ---- */

/* Half a strip of each at a time makes as many loads as a whole one of A. */
PUMICE_INLINE real dot(const sweep_args *args, struct place place)
{
    enum { HALF = REDUCE_STRIP / 2 };
    real sum = 0;
    PUMICE_NO_UNROLL
    for (int done = 0; done < REDUCE_STRIP && place.count > 0; done += HALF) {
        struct strip a = strip_at(args, OF_A, place), b = strip_at(args, OF_B, place);
        real values[HALF], factors[HALF];
        start_loads(a, values, HALF);
        start_loads(b, factors, HALF);
        widen(a, values, HALF);
        widen(b, factors, HALF);
        FOR_EACH (i, HALF)
            sum += values[i] * factors[i];
        place.offsets[OF_A] += HALF * a.step, place.offsets[OF_B] += HALF * b.step;
        place.count -= HALF;
    }
    return sum;
}

/* For a strip along which B, if there is one, does not vary. */
PUMICE_INLINE real scaled_sum(const sweep_args *args, struct place place)
{
    struct strip a = strip_at(args, OF_A, place), b = strip_at(args, OF_B, place);
    real values[REDUCE_STRIP], factor = 1, sum = 0;
    start_loads(a, values, REDUCE_STRIP);
    if (args->data[OF_B]) {
        start_loads(b, &factor, 1);
        widen(b, &factor, 1);
    }
    widen(a, values, REDUCE_STRIP);
    FOR_EACH (i, REDUCE_STRIP)
        sum += values[i];
    return sum * factor;
}

/* For parts that are neighbouring threads. Any wave holds 32 of them. */
PUMICE_INLINE real add_neighbours(real sum, int part, int parts)
{
    PUMICE_NO_UNROLL
    for (int step = 1; step < parts && step < 32; step *= 2)
        sum += TYPE == PUMICE_F64 ? (real)pumice_shuffle_double(sum, pumice_lane() ^ step)
                                  : pumice_shuffle_float((float)sum, pumice_lane() ^ step);
    return add_parts(sum, part / 32, parts / 32, 32);
}

/* A result's strips of terms are dealt to its parts, a thread each. Those are then added in pairs.
 */
PUMICE_KERNEL(reduce, sweep_args, args)
{
    if (pumice_block() >= (int64_t)args->blocks * args->splits)
        return;
    uint32_t bits = args->part_bits, parts = 1U << bits, across = SWEEP_THREADS >> bits;
    uint32_t thread = (uint32_t)pumice_thread(), block = (uint32_t)pumice_block(),
             split = args->splits > 1 ? block / args->blocks : 0;
    uint32_t part = args->along_terms ? thread & (parts - 1) : thread * parts / SWEEP_THREADS;
    uint32_t number = (block - split * args->blocks) * across +
                      (args->along_terms ? thread >> bits : thread & (across - 1));
    struct place result = {{[OF_C] = (int64_t)split * args->results.count},
                           number < args->results.count};
    result = locate(args, args->results, result, number, 1);
    uint32_t first = split * args->split_terms, left = args->terms.count - first;
    uint32_t end = result.count ? first + (left < args->split_terms ? left : args->split_terms) : 0;

    pdl_wait();
    real sum = 0;
    PUMICE_NO_UNROLL
    for (uint32_t term = first + part; term < end; term += parts) {
        struct place place = locate(args, args->terms, result, term, REDUCE_STRIP);
        sum += args->strips.steps[OF_B] ? dot(args, place) : scaled_sum(args, place);
    }
    pdl_launch_dependents();
    sum = args->along_terms ? add_neighbours(sum, (int)part, (int)parts)
                            : add_parts(sum, (int)part, (int)parts, (int)across);
    if (part == 0)
        finish(args, result, &sum, 1);
}
