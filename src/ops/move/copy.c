/* Copies and fills, and the choice between the copy engine and the copy kernel. */
#include <inttypes.h>
#include <string.h>

#include "base/cpu_count.h"
#include "base/pool.h"
#include "base/util.h"
#include "kernels/move/args.h"
#include "ops/launcher.h"
#include "runtime/memory.h"

/* Up to this size, within the device, a kernel is as quick and keeps to one hardware queue. */
#define SMALL_COPY ((uint64_t)(64 * KIB))
/* The engine pays for each row, so it is slow on rows shorter than this. */
#define SHORT_ROW UINT64_C(256)
/* Below this the driver's own staging of pageable memory is as good as the ring. */
#define STAGED_COPY ((uint64_t)(2 * MIB))

static pumice_status check_rows(const char *name, const void *start, uint64_t pitch,
                                uint64_t row_bytes, uint64_t rows)
{
    if (!start)
        return INVALID("`%s` is NULL", name);
    if (pitch < row_bytes)
        return INVALID("`%s` has a pitch of %" PRIu64 " bytes, below its rows' %" PRIu64, name,
                       pitch, row_bytes);
    if (MAX(rows, pitch) > (uint64_t)LARGEST_ARRAY ||
        !extent_fits((int64_t)rows, (int64_t)pitch, 1))
        return INVALID("`%s` is too large: %" PRIu64 " x %" PRIu64 " bytes pass 2^56", name, rows,
                       pitch);
    return PUMICE_OK;
}

/* Launches "copy" or "fill". A row that starts inside a unit may need one more. */
static pumice_status launch(pumice_queue *queue, const char *kernel, move_args args)
{
    bool aligned = is_aligned(args.to, MOVE_UNIT_BYTES) &&
                   (args.rows == 1 || args.to_pitch % MOVE_UNIT_BYTES == 0);
    args.units_per_row = divide_up(args.row_length, MOVE_UNIT_BYTES) + !aligned;
    return launch_threads(&(struct launcher){queue}, VARIANT(FAMILY_MOVE), kernel,
                          args.rows * args.units_per_row, &args, sizeof args);
}

/* ---- Copies ---- */

/* ROCr copies with kernels on gfx1013; an integrated GPU has no link for an engine to drive; and
 * the MI250's engines reach only two thirds of its link. */
static bool has_good_engine(const pumice_device *device)
{
    const struct target *target = target_find(device->chip->code_id);
    return !device->chip->integrated && !(target && target->features & FEATURE_NO_ENGINE) &&
           !strstr(device->chip->product, "MI250");
}

static bool suits_kernel(struct location location)
{
    return location.address && location.place != IN_PAGEABLE && location.place != IN_OTHER_DEVICE;
}

static bool use_kernel(const pumice_queue *queue, const struct copy *copy, struct location to,
                       struct location from)
{
    const pumice_device *device = queue->device;
    if (!suits_kernel(to) || !suits_kernel(from) || !device->code || !device_runs_kernels(device))
        return false;
    if (queue->copy_policy != PUMICE_COPY_AUTO)
        return queue->copy_policy == PUMICE_COPY_KERNEL;
    if (!device_is_gpu(device))
        return false;
    if (copy->rows > 1 && copy->row_bytes < SHORT_ROW)
        return true;
    bool crosses_link = to.place == IN_PINNED || from.place == IN_PINNED;
    return crosses_link ? !has_good_engine(device) : copy->rows * copy->row_bytes <= SMALL_COPY;
}

static pumice_status copy_by_engine(pumice_queue *queue, const struct copy *copy,
                                    struct location to, struct location from)
{
    bool pageable = to.place == IN_PAGEABLE || from.place == IN_PAGEABLE;
    if (pageable)
        TRY(queue_refuse_capture(queue, "a copy of pageable memory"));
    bool upload = to.place == IN_DEVICE;
    if (pageable && (upload || from.place == IN_DEVICE) &&
        copy->rows * copy->row_bytes >= STAGED_COPY)
        return staging_copy(queue, copy, upload);
    TRY(queue->device->ops->copy(queue->device->chip, queue->stream, copy));
    /* Of such copies, only CUDA's flat upload is documented to be done with the caller's memory. */
    bool staged_by_driver =
        upload && copy->rows == 1 && queue->device->chip->backend == PUMICE_CUDA;
    return pageable && !staged_by_driver ? queue_drain(queue) : PUMICE_OK;
}

static const char *direction(const pumice_queue *queue, struct location to, struct location from)
{
    bool to_host = to.place == IN_PAGEABLE || to.place == IN_PINNED;
    bool from_host = from.place == IN_PAGEABLE || from.place == IN_PINNED;
    if (!device_is_gpu(queue->device) || (to_host && from_host))
        return "copy on host";
    if (to_host != from_host)
        return to_host ? "copy to host" : "copy to device";
    return "copy on device";
}

static pumice_status enqueue_copy(pumice_queue *queue, struct copy copy)
{
    pumice_device *device = queue->device;
    struct location to, from;
    TRY(device->ops->locate(device->chip, copy.to, &to));
    TRY(device->ops->locate(device->chip, copy.from, &from));
    if (use_kernel(queue, &copy, to, from))
        return launch(queue, "copy",
                      (move_args){.to = to.address,
                                  .from = from.address,
                                  .to_pitch = (int64_t)copy.to_pitch,
                                  .from_pitch = (int64_t)copy.from_pitch,
                                  .rows = (int64_t)copy.rows,
                                  .row_length = (int64_t)copy.row_bytes});
    struct span span;
    TRY(span_begin(queue, &span));
    return span_end(queue, &span, copy_by_engine(queue, &copy, to, from), TRACE_COPY,
                    direction(queue, to, from), copy.rows * copy.row_bytes);
}

pumice_status pumice_copy_2d(pumice_queue *queue, void *to, uint64_t to_pitch, const void *from,
                             uint64_t from_pitch, uint64_t row_bytes, uint64_t rows)
{
    REQUIRE(queue);
    if (!rows || !row_bytes)
        return PUMICE_OK;
    TRY(check_rows("to", to, to_pitch, row_bytes, rows));
    TRY(check_rows("from", from, from_pitch, row_bytes, rows));
    bool gapless = to_pitch == row_bytes && from_pitch == row_bytes;
    struct copy copy = gapless ? flat_copy(to, from, rows * row_bytes)
                               : (struct copy){to, from, to_pitch, from_pitch, row_bytes, rows};
    TRY(queue_lock(queue));
    return queue_unlock(queue, enqueue_copy(queue, copy));
}

pumice_status pumice_copy(pumice_queue *queue, void *to, const void *from, uint64_t bytes)
{
    return pumice_copy_2d(queue, to, bytes, from, bytes, bytes, 1);
}

/* ---- Fills ---- */

#define FILL_PIECE (256 * KIB)

/* Pieces cut the rows as if they lay end to end, and so on a multiple of the pattern. */
static void fill_piece(const void *context, int64_t piece, int thread_index)
{
    (void)thread_index;
    const move_args *fill = context;
    int64_t start = piece * FILL_PIECE,
            left = MIN(FILL_PIECE, fill->rows * fill->row_length - start);
    for (int64_t row = start / fill->row_length, at = start % fill->row_length; left;
         row++, at = 0) {
        char *to = (char *)fill->to + row * fill->to_pitch + at;
        int64_t bytes = MIN(left, fill->row_length - at), whole = bytes / 8 * 8;
        uint64_t pattern = fill->pattern;
        for (int64_t i = 0; i < whole; i += 8)
            memcpy(to + i, &pattern, 8);
        memcpy(to + whole, &pattern, (size_t)(bytes - whole));
        left -= bytes;
    }
}

static void fill_on_cpu(const void *arguments)
{
    const move_args *fill = arguments;
    pool_run(MOST_THREADS, divide_up(fill->rows * fill->row_length, FILL_PIECE), fill_piece, fill);
}

static pumice_status enqueue_fill(pumice_queue *queue, move_args fill)
{
    if (!device_runs_kernels(queue->device))
        return queue_run(queue, "fill", fill_on_cpu, &fill, sizeof fill);
    TRY(memory_for_kernels(queue->device, "to", (const void **)&fill.to));
    fill.from = fill.to;
    return launch(queue, "fill", fill);
}

pumice_status pumice_fill_2d(pumice_queue *queue, void *to, uint64_t pitch, uint64_t row_bytes,
                             uint64_t rows, const void *pattern, int pattern_bytes)
{
    REQUIRE(queue);
    REQUIRE(pattern);
    if (pattern_bytes < 1 || 8 % pattern_bytes)
        return INVALID("a fill's pattern has 1, 2, 4 or 8 bytes, not %d", pattern_bytes);
    if (!rows || !row_bytes)
        return PUMICE_OK;
    TRY(check_rows("to", to, pitch, row_bytes, rows));
    if (((uintptr_t)to | pitch | row_bytes) % (unsigned)pattern_bytes)
        return INVALID("a fill's address (%p), pitch (%" PRIu64 ") and length (%" PRIu64
                       ") must be multiples of its pattern's %d bytes",
                       to, pitch, row_bytes, pattern_bytes);
    move_args fill = {.to = to,
                      .to_pitch = (int64_t)pitch,
                      .rows = (int64_t)rows,
                      .row_length = (int64_t)row_bytes};
    for (int at = 0; at < 8; at += pattern_bytes)
        memcpy((char *)&fill.pattern + at, pattern, (size_t)pattern_bytes);
    TRY(queue_lock(queue));
    return queue_unlock(queue, enqueue_fill(queue, fill));
}

pumice_status pumice_fill(pumice_queue *queue, void *to, uint64_t bytes, const void *pattern,
                          int pattern_bytes)
{
    return pumice_fill_2d(queue, to, bytes, bytes, 1, pattern, pattern_bytes);
}
