/* The log of the shapes that a program multiplies. Each line is one write to a file opened for
 * appending, so any number of processes can share it. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/new_file.h"
#include "base/random.h"
#include "base/settings.h"
#include "base/util.h"
#include "ops/gemm/tuning.h"

/* Past this many shapes, some are logged more than once. */
enum { REMEMBERED = 1 << 14 };

static int descriptor = -1;
static atomic_flag failed = ATOMIC_FLAG_INIT;

static void complain(const char *reason)
{
    if (!atomic_flag_test_and_set(&failed))
        fprintf(stderr, "pumice: warning: cannot write to PUMICE_GEMM_LOG: %s\n", reason);
}

static void append(const char *line)
{
    if (write(descriptor, line, strlen(line)) != (ssize_t)strlen(line))
        complain(strerror(errno));
}

/* Every process writes the header, since it cannot know whether it is the first. */
static void open_log(void)
{
    static const struct file_kind kind = {"a log of shapes", SHAPE_LOG_HEADER, ".log"};
    const char *path = setting_text("PUMICE_GEMM_LOG");
    if (!path)
        return;
    if (file_open_in_place(path, &kind, O_APPEND, &descriptor) == PUMICE_OK)
        append(SHAPE_LOG_HEADER "\n");
    else
        complain(pumice_last_error());
}

/* A hash of all that the call's line would say. Writing the line would take as long as the rest of
 * the call. */
static uint64_t mark_of(const struct gemm_call *call, const struct gemm_shape *shape)
{
    const int64_t facts[] = {shape->m,
                             shape->n,
                             shape->k,
                             shape->count,
                             shape_kind(shape),
                             shape->mean_m,
                             shape->mean_n,
                             shape->mean_k,
                             (intptr_t)call->queue->device,
                             (intptr_t)call->kernel,
                             call->work.splits};
    uint64_t mark = 0;
    for (int i = 0; i < COUNT_OF(facts); i++)
        mark = random_bits(&(struct random){mark ^ (uint64_t)facts[i]});
    return mark;
}

static bool is_new(uint64_t mark)
{
    enum { PROBES = 16 };
    static atomic_uint_fast64_t seen[REMEMBERED];
    for (unsigned i = 0; i < PROBES; i++) {
        uint_fast64_t found = 0;
        if (atomic_compare_exchange_strong(&seen[(mark + i) % REMEMBERED], &found, mark))
            return true;
        if (found == mark)
            return false;
    }
    return true;
}

bool shape_log_is_open(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_log);
    return descriptor >= 0;
}

void shape_log(const struct gemm_call *call)
{
    if (!shape_log_is_open() || !is_told_by_shape(call) || !call->work.first.k)
        return;
    struct gemm_shape shape = gemm_shape_of(call);
    if (!is_new(mark_of(call, &shape)))
        return;
    char text[SHAPE_TEXT_BYTES], choice[CHOICE_TEXT_BYTES], line[2 * SHAPE_TEXT_BYTES];
    shape_write(&shape, text);
    choice_write((struct gemm_choice){call->kernel, (int)call->work.splits}, choice);
    snprintf(line, sizeof line, "%s\t%s\t%s\n", text, call->queue->device->name, choice);
    append(line);
}
