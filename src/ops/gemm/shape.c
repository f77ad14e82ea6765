#include "ops/gemm/shape.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/number.h"
#include "base/settings.h"
#include "base/text.h"
#include "base/util.h"

int64_t shape_kind(const struct gemm_shape *shape)
{
    return (int)shape->type << 8 | shape->grouped << 7 | shape->invariant << 6 |
           shape->transpose_a << 5 | shape->transpose_b << 4 | shape->wide << 3 |
           shape->aligned << 2 | shape->tf32 << 1 | shape->indirect;
}

int shape_compare(const struct gemm_shape *a, const struct gemm_shape *b)
{
    const int64_t differences[] = {a->m - b->m,
                                   a->n - b->n,
                                   a->k - b->k,
                                   a->count - b->count,
                                   shape_kind(a) - shape_kind(b),
                                   a->mean_m - b->mean_m,
                                   a->mean_n - b->mean_n,
                                   a->mean_k - b->mean_k};
    for (int i = 0; i < COUNT_OF(differences); i++)
        if (differences[i])
            return differences[i] > 0 ? 1 : -1;
    return 0;
}

static bool aligns_operands(const struct gemm_shape *shape)
{
    int64_t a = shape->m == 1 ? 0 : shape->transpose_a ? shape->m : shape->k;
    int64_t b = shape->n == 1 ? 0 : shape->transpose_b ? shape->k : shape->n;
    return (a | b) % (16 / pumice_type_bytes(shape->type)) == 0;
}

bool shape_aligns_itself(const struct gemm_shape *shape)
{
    return aligns_operands(shape) &&
           shape->n % (shape->wide ? 4 : 16 / pumice_type_bytes(shape->type)) == 0;
}

bool shape_has_unaligned_operands(const struct gemm_shape *shape)
{
    return !shape->aligned && (shape_aligns_itself(shape) || !aligns_operands(shape));
}

void shape_write(const struct gemm_shape *shape, char text[SHAPE_TEXT_BYTES])
{
    snprintf(text, SHAPE_TEXT_BYTES, "%" PRId64 "x%" PRId64 "x%" PRId64 ",%s,%c%c%s%s%s", shape->m,
             shape->n, shape->k, type_name(shape->type), "NT"[shape->transpose_a],
             "NT"[shape->transpose_b], shape->wide ? ",out=f32" : "", shape->tf32 ? ",tf32" : "",
             shape->indirect ? ",indirect" : "");
    if (shape->invariant)
        text_append(text, SHAPE_TEXT_BYTES, ",invariant");
    if (shape->grouped)
        text_append(text, SHAPE_TEXT_BYTES,
                    ",groups=%" PRId64 ",mean=%" PRId64 "x%" PRId64 "x%" PRId64, shape->count,
                    shape->mean_m, shape->mean_n, shape->mean_k);
    else if (shape->count != 1)
        text_append(text, SHAPE_TEXT_BYTES, ",batch=%" PRId64, shape->count);
    if (shape->aligned != shape_aligns_itself(shape))
        text_append(text, SHAPE_TEXT_BYTES, shape->aligned ? ",padded" : ",unaligned");
}

static bool read_size(const char *text, int64_t *size)
{
    return text && parse_count(text, size) && *size > 0;
}

static bool read_sizes(const char *text, int64_t *m, int64_t *n, int64_t *k)
{
    char copy[SHAPE_TEXT_BYTES], *rest = copy;
    snprintf(copy, sizeof copy, "%s", text);
    return read_size(strsep(&rest, "x"), m) && read_size(strsep(&rest, "x"), n) &&
           read_size(rest, k);
}

/* Types go by the names that NumPy, PyTorch and C give them too. */
static pumice_type type_from_word(const char *word)
{
    static const struct {
        const char *word, *name;
    } aliases[] = {{"fp16", "f16"}, {"float16", "f16"}, {"half", "f16"},  {"bfloat16", "bf16"},
                   {"fp32", "f32"}, {"float32", "f32"}, {"float", "f32"}, {"single", "f32"},
                   {"fp64", "f64"}, {"float64", "f64"}, {"double", "f64"}};
    for (int i = 0; i < COUNT_OF(aliases); i++)
        if (strcmp(word, aliases[i].word) == 0)
            return type_from_name(aliases[i].name);
    return type_from_name(word);
}

/* Copies the text in lower case, with one comma between words, and no blanks around x and =. */
static bool normalize(const char *text, char copy[SHAPE_TEXT_BYTES])
{
    static const char times[] = "\xc3\x97", separators[] = " \t,;";
    int length = 0;
    bool parted = false;
    for (; *text; text++) {
        if (strchr(separators, *text)) {
            parted = length;
            continue;
        }
        bool is_times = strncmp(text, times, strlen(times)) == 0;
        char letter = (char)(is_times || *text == '*' ? 'x' : tolower((unsigned char)*text));
        text += is_times;
        if (length + 2 >= SHAPE_TEXT_BYTES)
            return false;
        if (parted && !strchr("x=", letter) && !strchr("x=", copy[length - 1]))
            copy[length++] = ',';
        copy[length++] = letter;
        parted = false;
    }
    copy[length] = '\0';
    return true;
}

static bool read_word(const char *word, struct gemm_shape *shape, bool *padded, bool *unaligned)
{
    const struct {
        const char *word;
        bool *flag;
    } flags[] = {{"tf32", &shape->tf32},
                 {"indirect", &shape->indirect},
                 {"invariant", &shape->invariant},
                 {"padded", padded},
                 {"unaligned", unaligned}};
    for (int i = 0; i < COUNT_OF(flags); i++)
        if (strcmp(word, flags[i].word) == 0)
            return *flags[i].flag = true;
    if (strncmp(word, "out=", strlen("out=")) == 0)
        return shape->wide = type_from_word(word + strlen("out=")) == PUMICE_F32;
    if (strncmp(word, "batch=", strlen("batch=")) == 0)
        return read_size(word + strlen("batch="), &shape->count);
    if (strncmp(word, "groups=", strlen("groups=")) == 0)
        return shape->grouped = read_size(word + strlen("groups="), &shape->count);
    if (strncmp(word, "mean=", strlen("mean=")) == 0)
        return read_sizes(word + strlen("mean="), &shape->mean_m, &shape->mean_n, &shape->mean_k);
    if (strlen(word) == 2 && strspn(word, "nt") == 2) {
        shape->transpose_a = word[0] == 't';
        shape->transpose_b = word[1] == 't';
        return true;
    }
    shape->type = type_from_word(word);
    return type_info(shape->type).accumulator != 0;
}

static bool fits(const struct gemm_shape *shape, int64_t rows, int64_t columns)
{
    return extent_fits(rows, columns, sizeof(double)) &&
           extent_fits(rows * columns, shape->count, sizeof(double));
}

pumice_status shape_read(const char *text, struct gemm_shape *shape)
{
    char copy[SHAPE_TEXT_BYTES], *rest = copy;
    *shape = (struct gemm_shape){.count = 1,
                                 .type = shape->type,
                                 .transpose_a = shape->transpose_a,
                                 .transpose_b = shape->transpose_b};
    if (!normalize(text, copy) || !read_sizes(strsep(&rest, ","), &shape->m, &shape->n, &shape->k))
        return INVALID("\"%.160s\" is not a shape, which starts MxNxK, each at least 1", text);
    bool padded = false, unaligned = false;
    for (const char *word; (word = strsep(&rest, ","));)
        if (!read_word(word, shape, &padded, &unaligned))
            return INVALID(
                "shape %s: \"%s\" is not a type, NN, NT, TN, TT, batch=N, out=f32, tf32, "
                "indirect, groups=N, mean=MxNxK, invariant, padded or unaligned",
                text, word);
    if (!shape->type)
        return INVALID("shape %s names no type: add f16, bf16, f32 or f64 after a comma", text);
    if (!is_plain_float(shape->type))
        return INVALID(
            "shape %s: %s", text,
            is_complex(shape->type)
                ? "a complex product is tuned as the real one that PUMICE_GEMM_LOG shows for it"
                : "products of 8-bit types cannot be tuned");
    if ((shape->wide && !is_half(shape->type)) || (shape->tf32 && shape->type != PUMICE_F32))
        return INVALID("shape %s: out=f32 goes with f16 and bf16, and tf32 with f32", text);
    if (shape->grouped && !shape->mean_m)
        shape->mean_m = shape->m, shape->mean_n = shape->n, shape->mean_k = shape->k;
    if (shape->mean_m && (!shape->grouped || shape->indirect || shape->mean_m > shape->m ||
                          shape->mean_n > shape->n || shape->mean_k > shape->k))
        return INVALID("shape %s: mean= goes with groups=, and cannot pass the largest sizes; "
                       "groups are never indirect",
                       text);
    if (!fits(shape, shape->m, shape->k) || !fits(shape, shape->n, shape->k) ||
        !fits(shape, shape->m, shape->n))
        return INVALID("shape %s is impossibly large", text);
    shape->aligned = !unaligned && (padded || shape_aligns_itself(shape));
    return PUMICE_OK;
}
