/* Cases for contractions: elementwise products, sums, and products whose tensors must be staged.
 * GEMM has cases of its own. */
#include <complex.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "base/util.h"
#include "conformance/trial.h"

enum { LETTERS = 4 };
enum { A, B, C, OPERANDS };

/* The letters are from "a" on. */
struct contraction {
    char terms[OPERANDS][LETTERS + 1];
    int64_t sizes[LETTERS];
    double beta;
    bool conjugated[OPERANDS];
};

/* Its elements lie in one row of an array, with no gaps. Complex ones lie there as parts. */
struct operand {
    struct array *array;
    int64_t parts;
    int64_t shape[LETTERS], strides[LETTERS], first;
    pumice_view view;
};

static pumice_status draw_operand(struct trial *trial, const struct contraction *job, int which,
                                  pumice_type type, struct operand *operand)
{
    const char *term = job->terms[which];
    int rank = (int)strlen(term);
    int64_t count = 1;
    operand->first = 0;
    for (int axis = rank - 1; axis >= 0; count *= operand->shape[axis--]) {
        bool backward = !trial->aligned && random_one_in(&trial->random, 4);
        operand->shape[axis] = job->sizes[term[axis] - 'a'];
        operand->strides[axis] = backward ? -count : count;
        operand->first += backward ? (operand->shape[axis] - 1) * count : 0;
    }
    operand->parts = is_complex(type) ? 2 : 1;
    TRY(TRIAL_ARRAY(trial, &operand->array, (const char *[]){"A", "B", "C"}[which], part_type(type),
                    1, operand->parts * count, .is_output = which == C));
    if (which != C || job->beta != 0)
        array_randomise(trial, operand->array);
    char *data = (char *)operand->array->device + operand->first * pumice_type_bytes(type);
    operand->view =
        (pumice_view){sizeof operand->view, data, rank, operand->shape, operand->strides};
    return PUMICE_OK;
}

/* The element that goes with one of all the combinations of the letters' values. */
static int64_t element_for(const struct contraction *job, int which, const struct operand *operand,
                           int64_t combination)
{
    int64_t at = operand->first;
    for (int letter = 0; letter < LETTERS; combination /= job->sizes[letter++]) {
        const char *axis = strchr(job->terms[which], 'a' + letter);
        at += axis ? combination % job->sizes[letter] * operand->strides[axis - job->terms[which]]
                   : 0;
    }
    return at;
}

static double complex given(const struct operand *operand, int64_t at, bool conjugated)
{
    double re = array_given(operand->array, 0, at * operand->parts);
    double im = operand->parts > 1 ? array_given(operand->array, 0, 2 * at + 1) : 0;
    return re + I * (conjugated ? -im : im);
}

static pumice_status check(const struct contraction *job, const struct operand *operands,
                           double complex alpha, double complex beta)
{
    const struct array *c = operands[C].array;
    int64_t parts = operands[C].parts;
    struct {
        double complex sum;
        double magnitude, terms;
    } *found = calloc((size_t)c->columns, sizeof *found);
    if (!found)
        return OUT_OF_HOST_MEMORY();
    for (int64_t i = 0; i < job->sizes[0] * job->sizes[1] * job->sizes[2] * job->sizes[3]; i++) {
        double complex term = alpha;
        for (int which = A; which < C; which++)
            term *= given(&operands[which], element_for(job, which, &operands[which], i),
                          job->conjugated[which]);
        int64_t at = element_for(job, C, &operands[C], i);
        found[at].sum += term, found[at].magnitude += fabs(creal(term)) + fabs(cimag(term)),
            found[at].terms++;
    }
    double unit = ldexp((double)parts, 1 - type_info(type_info(c->type).accumulator).digits);
    pumice_status status = PUMICE_OK;
    for (int64_t part = 0; part < c->columns && status == PUMICE_OK; part++) {
        int64_t at = part / parts;
        double complex old = beta != 0 ? beta * given(&operands[C], at, false) : 0;
        double complex expected = found[at].sum + old;
        status =
            array_expect(c, 0, part, part % parts ? cimag(expected) : creal(expected),
                         (MIN(found[at].terms, 64) + 4) * unit * (found[at].magnitude + cabs(old)));
    }
    free(found);
    return status;
}

static pumice_status run_case(struct trial *trial, const struct contraction *job, pumice_type type)
{
    const double alpha = -0.75, imaginary = is_complex(type) ? 0.5 : 0;
    char equation[OPERANDS * (LETTERS + 2)];
    snprintf(equation, sizeof equation, "%s,%s->%s", job->terms[A], job->terms[B], job->terms[C]);
    DESCRIBE(trial, "%s, %s, sizes %" PRId64 ", %" PRId64 ", %" PRId64 " and %" PRId64, equation,
             type_name(type), job->sizes[0], job->sizes[1], job->sizes[2], job->sizes[3]);
    struct operand operands[OPERANDS];
    for (int which = A; which < OPERANDS; which++)
        TRY(draw_operand(trial, job, which, type, &operands[which]));
    pumice_contract_params params = {sizeof params,
                                     equation,
                                     &operands[A].view,
                                     &operands[B].view,
                                     &operands[C].view,
                                     type,
                                     .alpha = &alpha,
                                     .beta = job->beta,
                                     .conjugate_a = job->conjugated[A],
                                     .conjugate_b = job->conjugated[B],
                                     .alpha_imaginary = imaginary,
                                     .beta_imaginary = imaginary * job->beta};
    TRY(trial_upload(trial));
    TRY(pumice_contract(trial->queue, &params));
    TRY(trial_download(trial));
    return check(job, operands, alpha + I * imaginary, job->beta + I * params.beta_imaginary);
}

static bool can_multiply(pumice_type type)
{
    return is_plain_float(part_type(type));
}

static void insert_anywhere(struct random *random, char *term, char letter)
{
    int64_t length = (int64_t)strlen(term), at = random_between(random, 0, length);
    term[length] = term[at];
    term[at] = letter;
}

pumice_status trial_contract(struct trial *trial)
{
    struct random *random = &trial->random;
    struct contraction job = {.beta = random_one_in(random, 3) ? 0.5 : 0};
    int64_t room = (int64_t)trial->longest * 40;
    for (int letter = 0; letter < LETTERS; letter++) {
        job.sizes[letter] =
            trial_size(trial, 1, MAX(MIN(room, 8 << random_between(random, 0, 4)), 3));
        room /= job.sizes[letter];
        int64_t holders = random_between(random, 1, 3) + 4 * random_between(random, 0, 1);
        for (int which = A; which < OPERANDS; which++)
            if (holders >> which & 1)
                insert_anywhere(random, job.terms[which], (char)('a' + letter));
    }
    job.conjugated[A] = random_one_in(random, 2), job.conjugated[B] = random_one_in(random, 2);
    return run_case(trial, &job, trial_type(trial, can_multiply));
}

pumice_status sweep_contract(struct trial *trial)
{
    static const struct contraction cases[] = {
        {{"ab", "ab", "ba"}, {48, 20, 1, 1}},      /* a transposition, in a tile */
        {{"ab", "ba", "ab"}, {35, 70, 1, 1}, 0.5}, /* of B alone, in four */
        {{"ab", "b", "ab"}, {5, 72, 1, 1}, 0.5},   /* rows of whole vectors */
        {{"ab", "a", "a"}, {3, 136, 1, 1}},        /* and their sums */
        {{"abd", "bc", "ca"}, {3, 4, 5, 6}, 0.5},  /* A is summed first, and GEMM follows */
        {{"ab", "", "b"}, {8300, 3, 1, 1}, 0.5},   /* few sums, which are split on a GPU */
        {{"ab", "ba", ""}, {20, 37, 1, 1}},        /* B is read across its rows */
        {{"ab", "a", "a"}, {2, 2500, 1, 1}},
    };
    FOR_EACH_TYPE (type)
        for (int i = 0; i < COUNT_OF(cases) && can_multiply(type); i++)
            TRY(trial_end_case(trial, run_case(trial, &cases[i], type)));
    return PUMICE_OK;
}
