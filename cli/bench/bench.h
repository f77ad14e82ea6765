/* Measuring and reporting, for `pumice bench` and `pumice tune gemm`. */
#pragma once

#include "cli/bench/timing.h"
#include "cli/job.h"
#include "cli/json.h"

struct bench {
    struct job job;
    const char *suite;
    const char *only;   /* run only the cases whose names contain this */
    const char *kernel; /* forced, or NULL */
    bool brief;         /* races are a rough first look */
    int shrink;         /* at least 1: sizes are divided by it, for a slow device */
    int cases;          /* of each kind of product */
    uint64_t seed;      /* that they are drawn from */
    bool listed;        /* a fixed list of products takes their place */
    bool with_peer;     /* the usual library's GEMM is timed too */
    json_t *results;    /* NULL when printing text */
};

bool bench_wants(const struct bench *bench, const char *name);

struct figure {
    const char *name;
    double value;
    const char *unit;
    const char *peer; /* NULL, or what it is compared with */
    double peer_value;
    const char *kernel; /* or NULL */
};

void bench_report(struct bench *bench, struct figure figure);

/* Starts and ends a report. bench_end also ends the job, and passes on `status`. */
pumice_status bench_start(struct bench *bench, const char *device, bool json);
pumice_status bench_end(struct bench *bench, pumice_status status);

/* ---- Timing by the device's clock ---- */

/* One side of a comparison. `set` says which copy of the inputs to use. */
struct contender {
    pumice_status (*enqueue)(void *context, int set);
    void *context;
    bool direct;    /* not from a graph */
    double seconds; /* the result: the median time of a call */
};

/* Times the contenders in turns, going round `sets` copies of the inputs. On a GPU the calls are
 * replayed from a graph and timed by events, so that launch gaps decide nothing. */
pumice_status race(struct bench *bench, struct contender *contenders, int count, int sets);

/* How many copies of inputs this large it takes to outgrow the caches. */
int sets_for(const struct bench *bench, int64_t bytes);

/* Bytes read plus bytes written, per second, by a large copy within device memory. */
pumice_status copy_bandwidth(struct bench *bench, double *bytes_per_second);

/* ---- Inputs ---- */

/* Random values in [-1, 1) that repeat after a large prime number of them. So an array of any size
 * is quick to make, and the host knows each element. */
struct random_fill {
    pumice_type type;
    void *values;
};

pumice_status random_fill_create(struct bench *bench, pumice_type type, struct random_fill *fill);
pumice_status random_fill_array(struct bench *bench, const struct random_fill *fill, int64_t count,
                                void **array);
double random_fill_at(const struct random_fill *fill, int64_t index);

/* Reads one element of an array in device memory. */
pumice_status fetch_element(struct bench *bench, const void *array, pumice_type type, int64_t index,
                            double *value);

/* ---- Suites ---- */

pumice_status bench_gemm(struct bench *bench);
pumice_status bench_embed(struct bench *bench);
pumice_status bench_host_tables(struct bench *bench); /* a part of bench_embed */
pumice_status bench_copy(struct bench *bench);
pumice_status bench_queue(struct bench *bench);
