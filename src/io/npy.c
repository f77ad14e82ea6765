/* NumPy's format, versions 1 to 3: a magic string, a length, a Python dict, and the elements. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"
#include "io/formats.h"

enum { MAGIC_BYTES = sizeof NPY_MAGIC - 1, HEADER_ALIGNMENT = 64, LONGEST_WORD = 64 };

/* ---- Just enough of Python's literals ---- */

struct cursor {
    const unsigned char *at, *end;
};

static bool accept(struct cursor *cursor, const char *token)
{
    while (cursor->at < cursor->end && isspace(*cursor->at))
        cursor->at++;
    size_t length = strlen(token);
    if ((size_t)(cursor->end - cursor->at) < length || memcmp(cursor->at, token, length) != 0)
        return false;
    cursor->at += length;
    return true;
}

/* Unprintable bytes become '?', as the word may be shown in a message. */
static bool read_string(struct cursor *cursor, char word[LONGEST_WORD])
{
    if (!accept(cursor, "'") && !accept(cursor, "\""))
        return false;
    unsigned char quote = cursor->at[-1];
    for (int length = 0; cursor->at < cursor->end && length < LONGEST_WORD; length++) {
        unsigned char next = *cursor->at++;
        word[length] = (char)(next == quote ? '\0' : isprint(next) ? next : '?');
        if (next == quote)
            return true;
    }
    return false;
}

static bool read_size(struct cursor *cursor, int64_t *size)
{
    accept(cursor, "");
    const unsigned char *start = cursor->at;
    for (*size = 0; cursor->at < cursor->end && isdigit(*cursor->at); cursor->at++)
        if (__builtin_mul_overflow(*size, 10, size) ||
            __builtin_add_overflow(*size, *cursor->at - '0', size))
            return false;
    bool found = cursor->at > start;
    accept(cursor, "L"); /* Python 2 */
    return found;
}

static bool read_shape(struct cursor *cursor, struct tensor *tensor)
{
    if (!accept(cursor, "("))
        return false;
    for (tensor->rank = 0; !accept(cursor, ")");) {
        if (tensor->rank == MOST_DIMENSIONS || !read_size(cursor, &tensor->shape[tensor->rank]))
            return false;
        tensor->rank++;
        if (!accept(cursor, ","))
            return accept(cursor, ")");
    }
    return true;
}

/* ---- The header ---- */

/* The letter that starts a type's code, as in '<f4'. 0: the format has no such type. */
static char letter_of(enum dlpack_code kind)
{
    switch (kind) {
    case DL_INT:       return 'i';
    case DL_UINT:      return 'u';
    case DL_FLOAT:     return 'f';
    case DL_COMPLEX:   return 'c';
    case DL_E4M3:
    case DL_E4M3_FNUZ:
    case DL_E5M2:
    case DL_E5M2_FNUZ:
    case DL_BFLOAT:    break;
    }
    return 0;
}

bool npy_has_type(pumice_type type)
{
    return letter_of(type_info(type).dlpack) != 0;
}

static const char *describe_kind(char kind)
{
    switch (kind) {
    case 'b': return "booleans";
    case 'O': return "Python objects";
    case 'S':
    case 'U': return "strings";
    case 'V': return "raw bytes; save bfloat16 and float8 as safetensors";
    default:  return "not a type that Pumice reads";
    }
}

static pumice_status unknown_type(const char *word, char kind)
{
    char known[256] = "integers";
    FOR_EACH_TYPE (type)
        if ((is_plain_float(type) || is_complex(type)) && npy_has_type(type))
            text_list(known, sizeof known, type_info(type).dtype);
    return BAD_FILE("its type is '%s' (%s); these are read: %s", word, describe_kind(kind), known);
}

static pumice_status read_type(struct cursor *cursor, struct tensor *tensor)
{
    char word[LONGEST_WORD] = "";
    if (accept(cursor, "["))
        return BAD_FILE("it holds records, not plain numbers");
    if (!read_string(cursor, word))
        return BAD_FILE("its header's 'descr' is damaged");
    const char *code = word + (word[0] && strchr("<>|=", word[0]));
    bool is_complex128 = strcmp(code, "c16") == 0;
    if (!is_complex128 && (!code[0] || !code[1] || code[2] || !strchr("1248", code[1])))
        return unknown_type(word, code[0]);
    tensor->big_endian = word[0] == '>';
    FOR_EACH_TYPE (type) { /* for its kind alone, as integers of any size are read */
        tensor->stored =
            (struct stored_type){type_info(type).dlpack, is_complex128 ? 16 : code[1] - '0'};
        if (code[0] == letter_of(tensor->stored.kind) && tensor_type(tensor))
            return PUMICE_OK;
    }
    return unknown_type(word, code[0]);
}

static pumice_status read_entry(struct cursor *cursor, struct tensor *tensor, unsigned *seen)
{
    char key[LONGEST_WORD];
    if (!read_string(cursor, key) || !accept(cursor, ":"))
        return BAD_FILE("its header is not a dict");
    if (strcmp(key, "descr") == 0) {
        *seen |= 1;
        return read_type(cursor, tensor);
    }
    bool understood = false;
    if (strcmp(key, "shape") == 0) {
        *seen |= 2;
        understood = read_shape(cursor, tensor);
    } else if (strcmp(key, "fortran_order") == 0) {
        *seen |= 4;
        tensor->fortran_order = accept(cursor, "True");
        understood = tensor->fortran_order || accept(cursor, "False");
    }
    return understood ? PUMICE_OK : BAD_FILE("its header's '%s' is damaged or unknown", key);
}

static pumice_status read_header(struct cursor *cursor, struct tensor *tensor)
{
    unsigned seen = 0;
    if (!accept(cursor, "{"))
        return BAD_FILE("its header is not a dict");
    while (!accept(cursor, "}")) {
        TRY(read_entry(cursor, tensor, &seen));
        accept(cursor, ",");
    }
    return seen == 7 ? PUMICE_OK : BAD_FILE("its header lacks 'descr', 'shape' or 'fortran_order'");
}

pumice_status npy_parse(const unsigned char *data, size_t bytes, struct tensor *tensor)
{
    if (bytes < MAGIC_BYTES + 6)
        return BAD_FILE("it is truncated: it has only %zu bytes", bytes);
    if (memcmp(data, NPY_MAGIC, MAGIC_BYTES) != 0)
        return BAD_FILE("it is not a .npy file");
    int version = data[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return BAD_FILE("it has .npy version %d, and versions 1 to 3 are read", version);
    size_t length_bytes = version == 1 ? 2 : 4, start = MAGIC_BYTES + 2 + length_bytes, length = 0;
    memcpy(&length, data + MAGIC_BYTES + 2, length_bytes);
    if (length > bytes - start)
        return BAD_FILE("it is truncated: its header claims %zu bytes, and %zu follow", length,
                        bytes - start);
    TRY(read_header(&(struct cursor){data + start, data + start + length}, tensor));

    int64_t needed, present = (int64_t)(bytes - start - length);
    TRY(tensor_measure(tensor, &needed));
    if (needed != present)
        return BAD_FILE("it is %s: the shape %s takes %" PRId64 " bytes, and there are %" PRId64,
                        needed > present ? "truncated" : "longer than its header says",
                        tensor_shape_text(tensor).text, needed, present);
    tensor->data = data + start + length;
    return PUMICE_OK;
}

void npy_write_header(FILE *out, const struct array_form *form)
{
    char dict[64 + 24 * MOST_DIMENSIONS] = "";
    text_append(dict, sizeof dict, "{'descr': '<%c%d', 'fortran_order': False, 'shape': (",
                letter_of(type_info(form->type).dlpack), pumice_type_bytes(form->type));
    for (int i = 0; i < form->rank; i++)
        text_append(dict, sizeof dict, "%s%" PRId64, i ? ", " : "", form->shape[i]);
    text_append(dict, sizeof dict, "%s), }", form->rank == 1 ? "," : "");
    int length = (int)strlen(dict);
    int start = MAGIC_BYTES + 4,
        padded = (int)round_up(start + length + 1, HEADER_ALIGNMENT) - start;
    fprintf(out, NPY_MAGIC "%c%c%c%c%-*s\n", 1, 0, padded % 256, padded / 256, padded - 1, dict);
}
