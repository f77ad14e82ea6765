/* From elements as a file stores them to arrays that operations take. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "base/util.h"
#include "io/formats.h"

struct stored_type stored_type_of(pumice_type type)
{
    return (struct stored_type){type_info(type).dlpack, type_info(type).bits / 8};
}

pumice_type type_stored_as(struct stored_type stored)
{
    FOR_EACH_TYPE (type)
        if (stored.kind == type_info(type).dlpack && 8 * stored.bytes == type_info(type).bits)
            return type;
    return PUMICE_DEFAULT_TYPE;
}

bool tensor_holds_integers(const struct tensor *tensor)
{
    return tensor->stored.kind == DL_INT || tensor->stored.kind == DL_UINT;
}

bool tensor_holds_bytes(const struct tensor *tensor)
{
    return type_stored_as(tensor->stored) == PUMICE_U8;
}

bool tensor_holds_int8(const struct tensor *tensor)
{
    return type_stored_as(tensor->stored) == PUMICE_I8;
}

pumice_type tensor_type(const struct tensor *tensor)
{
    if (!tensor_holds_integers(tensor))
        return type_stored_as(tensor->stored);
    int digits = 8 * tensor->stored.bytes - (tensor->stored.kind == DL_INT);
    return digits <= type_info(PUMICE_I32).digits ? PUMICE_I32 : PUMICE_I64;
}

/* The bits of the element that comes `index`th in row-major order, or of one of its two parts. */
static uint64_t bits_at(const struct tensor *tensor, int64_t index, int part)
{
    int64_t stored_at = index;
    if (tensor->fortran_order) {
        stored_at = 0;
        for (int axis = tensor->rank - 1; axis >= 0; index /= tensor->shape[axis--])
            stored_at = stored_at * tensor->shape[axis] + index % tensor->shape[axis];
    }
    int parts = tensor->stored.kind == DL_COMPLEX ? 2 : 1, bytes = tensor->stored.bytes / parts;
    uint64_t bits = 0;
    memcpy(&bits, (const char *)tensor->data + (stored_at * parts + part) * bytes, (size_t)bytes);
    return tensor->big_endian ? __builtin_bswap64(bits) >> (64 - 8 * bytes) : bits;
}

/* A float that has infinities shows an overflow, which is counted. Other types would hide it. */
static pumice_status set_in_range(void *array, pumice_type type, int64_t index, double value,
                                  struct overflows *overflows)
{
    bool fits = true;
    if (type_info(type).kind == KIND_SIGNED) {
        double bound = ldexp(1, type_info(type).digits);
        fits = value >= -bound && value < bound;
    } else if (is_fp8(type) && isfinite(value)) {
        fits = fabs(value) <= pumice_fp8_to_float(type, pumice_fp8_from_float(type, FLT_MAX));
    }
    if (!fits)
        return BAD_FILE("element %" PRId64 " is %.17g, which is past the range of %s", index, value,
                        type_name(type));
    element_set(array, type, index, value);
    if (fabs(value) > F16_LARGEST && isfinite(value) && isinf(element_get(array, type, index)) &&
        overflows->count++ == 0)
        overflows->first = value;
    return PUMICE_OK;
}

/* `from` is the tensor's own type. */
static pumice_status convert_element(struct tensor *tensor, int64_t index, pumice_type from,
                                     pumice_type type, void *array)
{
    struct overflows *overflows = &tensor->overflows;
    uint64_t bits = bits_at(tensor, index, 0);
    if (is_complex(type)) {
        uint64_t imaginary = is_complex(from) ? bits_at(tensor, index, 1) : 0;
        TRY(set_in_range(array, part_type(type), 2 * index + 1,
                         is_complex(from) ? element_get(&imaginary, part_type(from), 0) : 0,
                         overflows));
        type = part_type(type), from = part_type(from), index *= 2;
    }
    if (!tensor_holds_integers(tensor))
        return set_in_range(array, type, index, element_get(&bits, from, 0), overflows);
    int unused = 64 - 8 * tensor->stored.bytes;
    bool is_signed = tensor->stored.kind == DL_INT;
    int64_t value = is_signed ? (int64_t)(bits << unused) >> unused : (int64_t)bits;
    if (!is_signed && value < 0)
        return BAD_FILE("element %" PRId64 " is %" PRIu64 ", which is over 2^63", index, bits);
    if (type != PUMICE_I64)
        return set_in_range(array, type, index, (double)value, overflows);
    ((int64_t *)array)[index] = value;
    return PUMICE_OK;
}

pumice_status tensor_convert(struct tensor *tensor, pumice_type type)
{
    struct stored_type wanted = stored_type_of(type);
    pumice_type from = tensor_type(tensor);
    if (wanted.kind == DL_INT && !tensor_holds_integers(tensor))
        return BAD_FILE("it holds %s, not integers", type_name(from));
    if (is_complex(from) && !is_complex(type))
        return BAD_FILE("it holds complex numbers, which cannot become %s", type_name(type));
    bool has_same_bytes = type_stored_as(tensor->stored) == type && !tensor->big_endian &&
                          !(tensor->fortran_order && tensor->rank > 1);
    if (has_same_bytes && is_aligned(tensor->data, wanted.bytes))
        return PUMICE_OK;

    void *array = malloc((size_t)(tensor->count * wanted.bytes) + 1);
    if (!array)
        return OUT_OF_HOST_MEMORY();
    if (has_same_bytes) /* as in a .npz, whose arrays start anywhere */
        memcpy(array, tensor->data, (size_t)(tensor->count * wanted.bytes));
    for (int64_t i = 0; !has_same_bytes && i < tensor->count; i++)
        if (convert_element(tensor, i, from, type, array) != PUMICE_OK) {
            free(array);
            return PUMICE_FILE_ERROR;
        }
    free(tensor->copy);
    tensor->data = tensor->copy = array;
    tensor->stored = wanted;
    tensor->big_endian = tensor->fortran_order = false;
    return PUMICE_OK;
}
