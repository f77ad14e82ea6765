/* A random batch of embedding bags. One in four has bad indices. */
#pragma once

#include "conformance/trial.h"

enum { MOST_TABLES = 150, MOST_BATCH = 40 };

struct drawn_bags {
    struct trial *trial;
    bool to_train; /* the tables are outputs, and the output is an input */
    pumice_embed_params params;
    pumice_table tables[MOST_TABLES];
    struct array *table_arrays[MOST_TABLES], *indices, *offsets, *weights, *output;
    int64_t starts[MOST_TABLES * MOST_BATCH + 1];
    int64_t width;
    pumice_bad_data bad; /* the first bad index */
};

/* Draws the case into a struct that is all zeros but for its first two members. */
pumice_status draw_batch(struct drawn_bags *lookup);

/* The row that a position names, or -1 if it is padding or bad. */
int64_t drawn_row(const struct drawn_bags *lookup, int table, int64_t position);
double drawn_value(const struct drawn_bags *lookup, int table, int64_t row, int64_t column);

/* Checks a wait's status against the first bad index, if there is one. */
pumice_status check_report(const pumice_bad_data *bad, pumice_status status);

/* A quantized row as docs/formats.md describes it. */
struct quantized_row {
    int bits;
    pumice_type scale_type;
    int64_t codes_at, scale_at;
};

struct quantized_row quantized_row(pumice_quantization quantization, int64_t columns);
double dequantized(const void *row, struct quantized_row format, int64_t column, double *scale);
