/* One case, and its arrays. */
#pragma once

#include "base/random.h"
#include "base/status.h"
#include "base/text.h"
#include "pumice/pumice.h"

enum { MOST_ARRAYS = 1300 };

/* A matrix on the host and its twin on the device. Around its rows, and between them, lies poison
 * that reads as NaN. An input ends where its allocation does, so that a sanitizer sees an overrun.
 */
struct array {
    /* What the caller chooses. */
    const char *name;
    pumice_type type;
    int64_t rows, columns;
    bool strided, is_output;
    pumice_memory_class memory_class;

    int64_t stride;
    void *host, *device; /* the first element; `host` keeps what the call was given */
    void *result;        /* the same for what the device held afterwards */
    int64_t bytes;       /* of each block */
    char *host_block, *result_block, *device_block;
};

struct trial {
    pumice_queue *queue;
    const char *kernel;
    int longest;
    int passed; /* cases so far */
    struct random random;
    char description[256];
    bool refused;        /* the kernel does not accept the case that was drawn */
    bool aligned;        /* the arrays are aligned, as those on fast paths are */
    bool starts_aligned; /* their first rows are, even if the others are not */
    int array_count;
    struct array arrays[MOST_ARRAYS];
};

/* Adds to the text that a failure's message has of its case. */
#define DESCRIBE(trial, ...) \
    text_append((trial)->description, sizeof(trial)->description, __VA_ARGS__)

#define MISMATCH(...) FAILURE(PUMICE_BAD_DATA, __VA_ARGS__)

/* From `least` to `most`, with small values and those next to multiples of 8 to 128 favoured. */
int64_t trial_size(struct trial *trial, int64_t least, int64_t most);
pumice_type trial_type(struct trial *trial, bool (*suits)(pumice_type));
pumice_quantization trial_quantization(struct trial *trial);

/* Adds an array that is all poison, at a random alignment unless the trial is aligned. The macro
 * takes the members that the caller chooses. */
pumice_status trial_array(struct trial *trial, struct array **out, struct array chosen);
#define TRIAL_ARRAY(trial, out, ...) trial_array(trial, out, (struct array){__VA_ARGS__})

/* Fills its elements with values of either sign, from 1/64 to 1 in size. There are no subnormals,
 * which some of AMD's matrix instructions flush. */
void array_randomise(struct trial *trial, struct array *array);

double array_given(const struct array *array, int64_t row, int64_t column);

pumice_status trial_upload(struct trial *trial);

/* Fetches the results, and checks that nothing but the outputs' elements has changed. */
pumice_status trial_download(struct trial *trial);

/* Checks an output against a value that was computed to within `slack`, and then rounded. */
pumice_status array_expect(const struct array *array, int64_t row, int64_t column, double expected,
                           double slack);

/* Ends a case: frees its arrays, and counts it if it passed. It passes `status` on. A failed case
 * keeps its description. */
pumice_status trial_end_case(struct trial *trial, pumice_status status);

/* Each of these runs all of an operation's fixed cases, which between them launch every variant of
 * its kernels. */
pumice_status sweep_embed(struct trial *trial);
pumice_status sweep_backward(struct trial *trial);
pumice_status sweep_gemm(struct trial *trial);
pumice_status sweep_complex(struct trial *trial);
pumice_status sweep_contract(struct trial *trial);
pumice_status sweep_cache(struct trial *trial);
pumice_status sweep_sort(struct trial *trial);
pumice_status sweep_spin(struct trial *trial);

/* Each of these draws one random case, and runs it. */
pumice_status trial_copy(struct trial *trial);
pumice_status trial_fill(struct trial *trial);
pumice_status trial_convert(struct trial *trial);
pumice_status trial_embed(struct trial *trial);
pumice_status trial_backward(struct trial *trial);
pumice_status trial_quantize(struct trial *trial);
pumice_status trial_gemm(struct trial *trial);
pumice_status trial_complex(struct trial *trial);
pumice_status trial_contract(struct trial *trial);

/* The ways in which complex products are tried, in place of kernels. */
const char *complex_kernel(const pumice_device *device, int index);
