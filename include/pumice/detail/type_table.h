/* The table of element types, which the kernels, the library and its bindings all read.
 *
 * It is no part of the public interface, and is not installed. It lies here because it needs only
 * <pumice/types.h>, and the bindings may include nothing from src/.
 *
 * Code that treats each type in its own way switches over pumice_type with no `default`. A type
 * that it does not handle then fails to compile, as does one that has no row here. */
#pragma once

#include <pumice/types.h>
#include <stdbool.h>

enum type_kind { KIND_NONE, KIND_FLOAT, KIND_SIGNED, KIND_UNSIGNED, KIND_COMPLEX };

/* DLPack's DLDataTypeCode. */
enum dlpack_code {
    DL_INT = 0,
    DL_UINT = 1,
    DL_FLOAT = 2,
    DL_BFLOAT = 4,
    DL_COMPLEX = 5,
    DL_E4M3 = 10,
    DL_E4M3_FNUZ = 11,
    DL_E5M2 = 12,
    DL_E5M2_FNUZ = 13
};

/* A row gives, in this order:
 *   the type, and its name in messages, flags and kernels' names;
 *   its bits, and how many of them are significant, a float's hidden one included;
 *   its kind, and the type in which GEMM accumulates its products, or 0 if GEMM does not take it;
 *   its name in NumPy and PyTorch, its name in safetensors, and its code in DLPack;
 *   the C type that stores it, and its conversions to and from double (src/base/number.c), which
 *   for a complex type see only the real part.
 * `x` is handed to each ROW unchanged. */
/* clang-format off */
#define TYPE_TABLE(ROW, x) \
    ROW(x, PUMICE_F32,       "f32",      32,  24, KIND_FLOAT,    PUMICE_F32, "float32",         "F32",         DL_FLOAT,     float,           (double),             (float))              \
    ROW(x, PUMICE_F16,       "f16",      16,  11, KIND_FLOAT,    PUMICE_F32, "float16",         "F16",         DL_FLOAT,     uint16_t,        pumice_f16_to_float,  f16_from_double)      \
    ROW(x, PUMICE_BF16,      "bf16",     16,  8,  KIND_FLOAT,    PUMICE_F32, "bfloat16",        "BF16",        DL_BFLOAT,    uint16_t,        pumice_bf16_to_float, bf16_from_double)     \
    ROW(x, PUMICE_F64,       "f64",      64,  53, KIND_FLOAT,    PUMICE_F64, "float64",         "F64",         DL_FLOAT,     double,          (double),             (double))             \
    ROW(x, PUMICE_I32,       "i32",      32,  31, KIND_SIGNED,   0,          "int32",           "I32",         DL_INT,       int32_t,         (double),             (int32_t))            \
    ROW(x, PUMICE_I64,       "i64",      64,  63, KIND_SIGNED,   0,          "int64",           "I64",         DL_INT,       int64_t,         (double),             (int64_t))            \
    ROW(x, PUMICE_U8,        "u8",       8,   8,  KIND_UNSIGNED, 0,          "uint8",           "U8",          DL_UINT,      uint8_t,         (double),             (uint8_t))            \
    ROW(x, PUMICE_I8,        "i8",       8,   7,  KIND_SIGNED,   PUMICE_I32, "int8",            "I8",          DL_INT,       int8_t,          (double),             i8_from_double)       \
    ROW(x, PUMICE_E4M3,      "e4m3",     8,   4,  KIND_FLOAT,    PUMICE_F32, "float8_e4m3fn",   "F8_E4M3",     DL_E4M3,      uint8_t,         e4m3_to_double,       e4m3_from_double)     \
    ROW(x, PUMICE_E5M2,      "e5m2",     8,   3,  KIND_FLOAT,    PUMICE_F32, "float8_e5m2",     "F8_E5M2",     DL_E5M2,      uint8_t,         e5m2_to_double,       e5m2_from_double)     \
    ROW(x, PUMICE_E4M3_FNUZ, "e4m3fnuz", 8,   4,  KIND_FLOAT,    PUMICE_F32, "float8_e4m3fnuz", "F8_E4M3FNUZ", DL_E4M3_FNUZ, uint8_t,         e4m3fnuz_to_double,   e4m3fnuz_from_double) \
    ROW(x, PUMICE_E5M2_FNUZ, "e5m2fnuz", 8,   3,  KIND_FLOAT,    PUMICE_F32, "float8_e5m2fnuz", "F8_E5M2FNUZ", DL_E5M2_FNUZ, uint8_t,         e5m2fnuz_to_double,   e5m2fnuz_from_double) \
    ROW(x, PUMICE_C32,       "c32",      64,  24, KIND_COMPLEX,  PUMICE_C32, "complex64",       "C64",         DL_COMPLEX,   float _Complex,  (double),             (float))              \
    ROW(x, PUMICE_C64,       "c64",      128, 53, KIND_COMPLEX,  PUMICE_C64, "complex128",      "C128",        DL_COMPLEX,   double _Complex, (double),             (double))
/* clang-format on */

struct type_info {
    const char *name;
    int bits, digits;
    enum type_kind kind;
    pumice_type accumulator;
    const char *dtype, *safetensors;
    enum dlpack_code dlpack;
};

#define TYPE_INFO_CASE(x, id, name, bits, digits, kind, accumulator, dtype, stored, dlpack, ...) \
    case id:                                                                                     \
        return (struct type_info){name, bits, digits, kind, accumulator, dtype, stored, dlpack};

/* A type's row. What names no type has 0 bits. */
static inline __attribute__((always_inline)) struct type_info type_info(pumice_type type)
{
    switch (type) {
        TYPE_TABLE(TYPE_INFO_CASE, )
    case PUMICE_DEFAULT_TYPE: return (struct type_info){"unset"};
    }
    return (struct type_info){"unknown"};
}

#define TYPE_ID(x, id, ...) id,

/* Runs the statement that follows once for each type, in the table's order. */
// NOLINTBEGIN(bugprone-macro-parentheses): `type` is being declared
#define FOR_EACH_TYPE(type)                                                               \
    for (pumice_type type##_list[] = {TYPE_TABLE(TYPE_ID, ) 0}, *type##_at = type##_list, \
                     type = *type##_at;                                                   \
         type; (type) = *++type##_at)
// NOLINTEND(bugprone-macro-parentheses)

/* The same facts as constant expressions, for a kernel's array sizes and static asserts. */
#define TYPE_BITS_IF(type, id, name, bits, ...) (type) == (id) ? (bits):
#define TYPE_ACCUMULATOR_IF(type, id, name, bits, digits, kind, accumulator, ...) \
    (type) == (id) ? (accumulator):
#define TYPE_STORAGE_IF(type, id, name, bits, digits, kind, accumulator, dtype, stored, dlpack, \
                        storage, ...)                                                           \
    , char (*)[id] : (storage)0 /* NOLINT(bugprone-macro-parentheses): a type's name */

#define TYPE_BYTES(type) ((TYPE_TABLE(TYPE_BITS_IF, type) 0) / 8)
#define TYPE_ACCUMULATOR(type) (TYPE_TABLE(TYPE_ACCUMULATOR_IF, type) 0)
#define TYPE_STORAGE(type) __typeof__(_Generic((char (*)[type])0 TYPE_TABLE(TYPE_STORAGE_IF, )))

/* Lists of cases, as in `case NOT_GEMM_TYPES:`. The last is all but f16, bf16, f32 and f64. */
/* clang-format off */
#define NOT_GEMM_TYPES PUMICE_DEFAULT_TYPE: case PUMICE_I32: case PUMICE_I64: case PUMICE_U8
#define FP8_TYPES PUMICE_E4M3: case PUMICE_E5M2: case PUMICE_E4M3_FNUZ: case PUMICE_E5M2_FNUZ
#define COMPLEX_TYPES PUMICE_C32: case PUMICE_C64
#define NOT_PLAIN_FLOATS NOT_GEMM_TYPES: case PUMICE_I8: case FP8_TYPES: case COMPLEX_TYPES
/* clang-format on */

/* f16, bf16, f32 and f64. */
static inline bool is_plain_float(pumice_type type)
{
    return type_info(type).kind == KIND_FLOAT && type_info(type).bits >= 16;
}

static inline bool is_fp8(pumice_type type)
{
    return type_info(type).kind == KIND_FLOAT && type_info(type).bits == 8;
}

/* int8 and fp8: the operands of GEMM that take scales. */
static inline bool is_eight_bit(pumice_type type)
{
    return type_info(type).accumulator && type_info(type).bits == 8;
}

/* A block of such an operand that shares a scale is this long, or this long and wide. */
enum { SCALE_BLOCK_BITS = 7, SCALE_BLOCK = 1 << SCALE_BLOCK_BITS };

static inline bool is_complex(pumice_type type)
{
    return type_info(type).kind == KIND_COMPLEX;
}

/* The type of a complex type's real or imaginary part. Any other type is its own. */
static inline pumice_type part_type(pumice_type type)
{
    return type == PUMICE_C32 ? PUMICE_F32 : type == PUMICE_C64 ? PUMICE_F64 : type;
}

/* f16 and bf16. */
static inline bool is_half(pumice_type type)
{
    return type_info(type).kind == KIND_FLOAT && type_info(type).bits == 16;
}

/* f16, bf16 and f32: the types that embedding tables and conversions take. */
static inline bool is_float_or_half(pumice_type type)
{
    return is_half(type) || type == PUMICE_F32;
}
