/* Batches of embedding bags for the forward and the backward pass. A batch's form, which is fixed
 * or drawn, decides which kernels it reaches. Its values are always drawn. */
#pragma once

#include "conformance/trial.h"

enum { MOST_TABLES = 320 };

struct table_form {
    pumice_type type;
    pumice_quantization quantization;
    int64_t rows, columns;
    bool strided, on_host, padded;
    bool shared; /* it is the table before it, under another feature */

    /* If the batch has_features. */
    pumice_pooling pooling;
    int64_t batch;
};

struct batch_form {
    pumice_pooling pooling;
    pumice_type index_type;
    pumice_type offset_type; /* 0: no offsets, and every bag is the longest */
    bool weighted;
    bool to_train; /* the tables are outputs, and the output is an input */
    pumice_type output_type;
    bool strided_output;
    bool has_features; /* each table has its own pooling and batch */
    bool placed;       /* and its own place in a flat output */
    int bad_one_in;    /* unless 0, about one index in so many is bad */
    bool skips;        /* and then they are counted, and not reported */
    bool skewed;       /* a table's first rows get most of its lookups */
    /* Values are small multiples of 1/8, so that even long sums are exact in any order, and one
     * entry that is lost or counted twice shows. */
    bool on_grid;
    int64_t batch, shortest_bag, longest_bag;
    /* So many bags are far longer. One has `giant_bag` entries, and each other 2/3 of the last. */
    int giant_count;
    int64_t giant_bag;
    int table_count;
    struct table_form tables[MOST_TABLES];
};

struct batch_form draw_form(struct trial *trial, bool to_train);

/* Adds a table of each type that needs no quantization. */
void add_float_tables(struct batch_form *form, struct table_form table);

struct batch_form f64_form(pumice_pooling pooling, bool to_train);

/* The batches of real models, scaled down: see models.c. It gives the model's name, or NULL
 * past the last, or if the trial is of small cases only. */
const char *draw_model_form(struct trial *trial, int number, bool to_train,
                            struct batch_form *form);

/* spread.c: a part of sweep_backward. */
pumice_status sweep_entries_per_index(struct trial *trial);

struct drawn_bags {
    struct trial *trial;
    const struct batch_form *form;
    pumice_embed_params params;
    pumice_table tables[MOST_TABLES];
    pumice_feature features[MOST_TABLES]; /* filled in even if the call has none */
    struct array *table_arrays[MOST_TABLES], *indices, *offsets, *weights, *output, *skipped;
    int64_t *starts[MOST_TABLES]; /* of a feature's bags, and the end of its last */
    int64_t first_columns[MOST_TABLES];
    pumice_bad_data bad; /* the first bad index, unless they are skipped */
    int64_t bad_count;
};

/* Draws a batch of that form, which must outlive it. */
pumice_status draw_batch(struct trial *trial, const struct batch_form *form,
                         struct drawn_bags *lookup);

/* The row that a position names, or -1 if it is padding or bad. */
int64_t drawn_row(const struct drawn_bags *lookup, int table, int64_t position);
double drawn_value(const struct drawn_bags *lookup, int table, int64_t row, int64_t column);

/* Fills an array as the batch's values are. */
void draw_values(const struct drawn_bags *lookup, struct array *array);

/* Where a bag's output starts. Without pooling, `bag` is a position. */
struct place {
    int64_t row, column;
};

struct place place_of(const struct drawn_bags *lookup, int table, int64_t bag);

/* A sum in float64, with what bounds the error of making it in the batch's precision. */
struct sum {
    double value, magnitude;
    int terms;
};

static inline void add_term(struct sum *sum, double term)
{
    *sum = (struct sum){sum->value + term, sum->magnitude + __builtin_fabs(term), sum->terms + 1};
}

/* `on_grid` says that every term is a product of at most two of an on_grid batch's values. */
double slack_of(const struct drawn_bags *lookup, struct sum sum, bool on_grid);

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
