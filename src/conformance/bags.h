/* Batches of embedding bags for the forward and the backward pass. A batch's form, which is fixed
 * or drawn, decides which kernels it reaches. Its values are always drawn. */
#pragma once

#include "conformance/trial.h"

enum { MOST_TABLES = 150, MOST_TRAINED_TABLES = 70, MOST_BATCH = 40 };

struct table_form {
    pumice_type type;
    pumice_quantization quantization;
    int64_t rows, columns;
    bool strided, on_host, padded;
    bool shared; /* it is the table before it, under another feature */
};

struct batch_form {
    pumice_pooling pooling;
    pumice_type index_type;
    pumice_type offset_type; /* 0: no offsets, and every bag is the longest */
    bool weighted;
    bool to_train; /* the tables are outputs, and the output is an input */
    pumice_type output_type;
    bool strided_output;
    int bad_one_in; /* unless 0, about one index in so many is bad */
    int64_t batch, shortest_bag, longest_bag;
    int table_count;
    struct table_form tables[MOST_TABLES];
};

struct batch_form draw_form(struct trial *trial, bool to_train);

/* Adds a table of each type that needs no quantization. */
void add_float_tables(struct batch_form *form, struct table_form table);

struct drawn_bags {
    struct trial *trial;
    const struct batch_form *form;
    pumice_embed_params params;
    pumice_table tables[MOST_TABLES];
    struct array *table_arrays[MOST_TABLES], *indices, *offsets, *weights, *output;
    int64_t starts[MOST_TABLES * MOST_BATCH + 1];
    int64_t width;
    pumice_bad_data bad; /* the first bad index */
};

/* Draws a batch of that form, which must outlive it. */
pumice_status draw_batch(struct trial *trial, const struct batch_form *form,
                         struct drawn_bags *lookup);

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
