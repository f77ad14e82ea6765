/* A line of the disassembler's text, taken apart into a name, operands and modifiers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* Scalar registers and condition bits lie in one array, and so do VGPRs and AGPRs. */
enum { VCC = 106, TTMP = 108, M0 = 124, EXEC = 126, DISCARD = 128, SCC = 130, SGPRS = 132 };
enum { AGPR = 256, VGPRS = 512 };

/* The upper words of generic pointers to LDS and to a lane's stack. No host address has them. */
enum { SHARED_APERTURE = 0x10000000, PRIVATE_APERTURE = 0x20000000 };

enum type { NONE, MASK, U16, I16, F16, U32, I32, F32, U64, I64, F64 };

static inline int type_bits(enum type type)
{
    return type >= U64 ? 64 : type >= U32 ? 32 : 16;
}

static inline bool type_is_float(enum type type)
{
    return type == F16 || type == F32 || type == F64;
}

struct operand {
    enum operand_kind { OFF, SCALAR, VECTOR, CONSTANT } kind;
    enum { SMALL_INTEGER, SMALL_FLOAT, LITERAL } spelling; /* of a constant */
    int reg, count;
    int shift, width; /* the field of the register that is meant; width 0 is all of it */
    bool neg, abs, sext;
    bool widen;     /* an f16 that the operation takes as f32 */
    bool keep;      /* a destination whose other bits stay */
    uint64_t value; /* a SMALL_FLOAT is held as a double until give_type() */
};

/* Written as name, name:value or name(value). One that no decoder takes fails the instruction. */
struct modifier {
    char name[24], value[40];
    bool taken;
};

enum { NAME_BYTES = 64 };

struct statement {
    char name[NAME_BYTES];
    struct operand operand[6];
    int operands;
    struct modifier modifier[10];
    int modifiers;
    const char *refusal;
};

/* Fills in a statement that starts as zeros, and spoils the text. */
bool parse_statement(char *text, struct statement *statement);

/* Notes what about the statement is not emulated, and returns false. */
bool refuse(struct statement *statement, const char *why);

/* A modifier's value: as text or NULL, as a number, or as a list of bits, where [1,0,1] is 5. */
const char *take(struct statement *statement, const char *modifier);
int64_t take_number(struct statement *statement, const char *modifier, int64_t absent);
unsigned take_bits(struct statement *statement, const char *modifier, unsigned absent);

/* Gives a constant the bits that it has as an operand of this type. */
bool give_type(struct statement *statement, struct operand *operand, enum type type);

/* Takes the condition out of a name that has one after the prefix, so that v_cmp_lt_f32 becomes
 * v_cmp_f32. Returns its bits: 1 for less, 2 for equal, 4 for greater and 8 for unordered. */
unsigned take_condition(char *name, const char *prefix);

#pragma GCC visibility pop
