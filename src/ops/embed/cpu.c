/* Shares a lookup among the CPU's threads.
 *
 * Tables differ in width and bags in length, so equal numbers of bags are far from equal work.
 * Instead all the tables' bags are laid end to end on a scale of work, and that is cut into equal
 * tasks. A task may hold part of one table or many small ones. No bag is divided, so its sum is in
 * the order of its indices, however many threads there are.
 *
 *     tables   |   0   |1|2|            3            |  4  |
 *     tasks    |     0     |     1     |     2     |   3   |
 *
 * A large batch of short bags spends its time on the output, where each table has a narrow column.
 * If those cannot be streamed past the caches, a task is instead a block of samples in every table,
 * whose part of the output stays in a cache until it is complete.
 *
 * The offsets are read only when the job runs, since a graph may be replayed on others. */
#include "ops/embed/cpu.h"

#include "base/pool.h"
#include "base/util.h"

enum {
    TABLES_PER_JOB = 128, /* a job is on the stack */
    /* Work is counted in bytes moved. Finding a row or a bag takes about as long as this many. */
    OVERHEAD_BYTES = 64,
    /* A task of this size takes a few microseconds, which repays handing it to another thread. */
    LEAST_TASK_BYTES = 96 * 1024,
    /* Hot rows cost less than cold ones, so threads that finish early need tasks to take over. */
    TASKS_PER_THREAD = 16,
    /* Of the output: what a thread's caches can keep, and what a block of samples has at most. */
    CACHED_BYTES = 1024 * 1024,
    BLOCK_BYTES = 512 * 1024,
    LEAST_BLOCK = 128, /* samples; with fewer, starting on each table would take too long */
};

/* It holds no pointer into the caller's description, so a graph can keep a copy. */
struct job {
    bag_task *run;
    struct bag_call call;
    int threads, table_count;
    struct cpu_table tables[TABLES_PER_JOB];
};

struct schedule {
    const struct job *job;
    int64_t tasks;
    double work_before[TABLES_PER_JOB + 1]; /* each table, and the end */
};

/* ---- Measuring work ---- */

static struct positions output_rows_of(const struct job *job, const struct cpu_table *table,
                                       bool reports)
{
    const struct bags *bags = &job->call.bags;
    return bags->pooled ? (struct positions){0, table->bag.bag_count}
                        : find_bags(bags, &table->bag, 0, table->bag.bag_count, reports);
}

/* Those of a range of output rows. Bad offsets make it a poor guess, and do no other harm. */
static int64_t count_entries(const struct job *job, const struct cpu_table *table,
                             struct positions rows)
{
    const struct bags *bags = &job->call.bags;
    struct positions entries =
        bags->pooled ? claimed_bags(bags, &table->bag, rows.begin, rows.end - rows.begin) : rows;
    return is_bag(entries, bags->index_count) ? entries.end - entries.begin : 0;
}

static double work_of(const struct job *job, const struct cpu_table *table, struct positions rows)
{
    int64_t count = rows.end - rows.begin, columns = table->bag.columns;
    int64_t read = count_entries(job, table, rows);
    /* Converting a narrow value takes about as long as moving two bytes. */
    int64_t row_bytes = columns * MAX(2, pumice_type_bytes(table->type));
    int64_t output_bytes = columns * pumice_type_bytes(job->call.output_type);
    return (double)read * (double)(OVERHEAD_BYTES + row_bytes) +
           (double)count * (double)(OVERHEAD_BYTES + output_bytes);
}

/* The first of a table's `rows` that has at least `work` before it. A binary search never gives an
 * earlier row for more work, even among bad offsets, so the tasks cover each row exactly once. */
static int64_t row_after(const struct job *job, const struct cpu_table *table,
                         struct positions rows, double work)
{
    int64_t low = rows.begin, high = rows.end;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (work_of(job, table, (struct positions){rows.begin, middle}) < work)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* How many blocks of samples the job is best cut into, or 0 if it is to be cut by work. */
static int64_t count_blocks(const struct job *job)
{
    if (!job->call.outgrows_caches || !job->call.bags.pooled || job->table_count == 1)
        return 0;
    int64_t batch = job->tables[0].bag.bag_count, pitch = job->tables[0].bag.output_pitch;
    int64_t sample_bytes = 0;
    bool all_stream = true;
    for (int i = 0; i < job->table_count; i++) {
        const struct bag_table *table = &job->tables[i].bag;
        if (table->bag_count != batch || table->output_pitch != pitch ||
            count_entries(job, &job->tables[i], (struct positions){0, batch}) > 2 * batch)
            return 0;
        sample_bytes += (int64_t)table->columns * pumice_type_bytes(job->call.output_type);
        all_stream &= streams_output(&job->call, table);
    }
    if (all_stream || sample_bytes > pitch) /* or the tables do not lie side by side */
        return 0;
    int64_t each = 1 + batch * sample_bytes / BLOCK_BYTES / job->threads;
    return MIN(each, batch / LEAST_BLOCK / job->threads) * job->threads;
}

/* ---- Running ---- */

static void run_block(const void *context, int64_t block, int thread_index)
{
    (void)thread_index;
    const struct schedule *schedule = context;
    const struct job *job = schedule->job;
    int64_t batch = job->tables[0].bag.bag_count;
    struct positions own = {batch * block / schedule->tasks, batch * (block + 1) / schedule->tasks};
    /* Lines come twice as fast in order as in the stride of one table's narrow column. */
    const struct bag_table *first = &job->tables[0].bag;
    if (first->output_pitch <= (int64_t)job->table_count * CACHE_LINE) {
        uintptr_t begin = (uintptr_t)output_at(job->call.output, first, own.begin);
        for (int64_t at = 0; at < (own.end - own.begin) * first->output_pitch; at += CACHE_LINE)
            __builtin_prefetch((const void *)(begin + (uintptr_t)at), 1, 2);
    }
    struct bag_call call = job->call;
    call.outgrows_caches = false; /* a block does not */
    for (int i = 0; i < job->table_count; i++)
        job->run(&call, &job->tables[i], own);
}

static double work_before_task(const struct schedule *schedule, int64_t task)
{
    double all = schedule->work_before[schedule->job->table_count];
    return task == schedule->tasks ? all : all / (double)schedule->tasks * (double)task;
}

static void run_task(const void *context, int64_t task, int thread_index)
{
    (void)thread_index;
    const struct schedule *schedule = context;
    const struct job *job = schedule->job;
    const double *before = schedule->work_before;
    double begin = work_before_task(schedule, task), end = work_before_task(schedule, task + 1);
    for (int i = 0; i < job->table_count && before[i] < end; i++) {
        if (before[i + 1] <= begin)
            continue;
        const struct cpu_table *table = &job->tables[i];
        struct positions all = output_rows_of(job, table, false), own = all;
        if (begin > before[i])
            own.begin = row_after(job, table, all, begin - before[i]);
        if (end < before[i + 1])
            own.end = row_after(job, table, all, end - before[i]);
        if (own.begin < own.end)
            job->run(&job->call, table, own);
    }
}

static void run_job(const void *arguments)
{
    const struct job *job = arguments;
    struct schedule schedule;
    schedule.job = job;
    schedule.tasks = count_blocks(job);
    if (schedule.tasks) {
        pool_run(job->threads, schedule.tasks, run_block, &schedule);
        return;
    }
    double work = 0;
    for (int i = 0; i < job->table_count; i++) {
        schedule.work_before[i] = work;
        work += work_of(job, &job->tables[i], output_rows_of(job, &job->tables[i], true));
    }
    schedule.work_before[job->table_count] = work;
    double most_tasks = job->threads > 1 ? job->threads * TASKS_PER_THREAD : 1;
    schedule.tasks = (int64_t)MIN(most_tasks, 1 + work / LEAST_TASK_BYTES);
    if (schedule.tasks > job->threads) /* or some threads would have a task more than the others */
        schedule.tasks -= schedule.tasks % job->threads;
    pool_run(job->threads, schedule.tasks, run_task, &schedule);
}

/* ---- Enqueueing ---- */

static double output_bytes(const struct batch_plan *batch)
{
    const struct lookup *lookup = batch->lookup;
    double values = 0;
    if (!lookup->bags.pooled && batch->count)
        values = (double)lookup->bags.index_count * batch->tables[0].bag.columns;
    for (int i = 0; lookup->bags.pooled && i < batch->count; i++)
        values += (double)batch->tables[i].bag.bag_count * batch->tables[i].bag.columns;
    return values * pumice_type_bytes(lookup->params.output_type);
}

pumice_status pool_tables_on_cpu(const struct batch_plan *batch)
{
    const struct lookup *lookup = batch->lookup;
    const pumice_embed_params *params = &lookup->params;
    struct job job; /* only the tables in use are filled in */
    job.run = lookup->kernel->task;
    TRY(pool_configure(&job.threads));
    job.call = (struct bag_call){lookup->bags, params->output, params->output_type,
                                 output_bytes(batch) > (double)job.threads * CACHED_BYTES};
    for (int first = 0; first < batch->count; first += TABLES_PER_JOB) {
        job.table_count = MIN(TABLES_PER_JOB, batch->count - first);
        for (int i = 0; i < job.table_count; i++) {
            const struct lookup_table *table = &batch->tables[first + i];
            job.tables[i] =
                (struct cpu_table){table->bag, table->given.type, table->given.quantization};
        }
        TRY(queue_run(lookup->queue, "embed", run_job, &job, sizeof job));
    }
    return PUMICE_OK;
}
