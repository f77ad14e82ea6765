#include "tests/emulator/statement.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/emulator/floats.h"
#include "tests/emulator/support.h"

/* ---- Operands ---- */

/* v3, v[4:7] or v3.h, where `file` is "v". */
static bool parse_register(const char *text, const char *file, enum operand_kind kind, int base,
                           struct operand *o)
{
    if (!starts_with(text, file))
        return false;
    text += strlen(file);
    bool is_range = *text == '[';
    if (!isdigit(text[is_range]))
        return false;
    char *end;
    int first = (int)strtol(text + is_range, &end, 10);
    int last = is_range ? (int)strtol(end + 1, &end, 10) : first;
    end += is_range;
    *o = (struct operand){kind, .reg = base + first, .count = last - first + 1};
    if (*end != '.')
        return !*end;
    o->width = 16;
    o->shift = end[1] == 'h' ? 16 : 0;
    return !end[2];
}

static bool parse_number(const char *text, struct operand *o)
{
    if (!isdigit(*text) && *text != '-')
        return false;
    char *end;
    if (strchr(text, '.'))
        *o = (struct operand){CONSTANT, SMALL_FLOAT, .value = bits_of_f64(strtod(text, &end))};
    else
        *o = (struct operand){CONSTANT, strchr(text, 'x') ? LITERAL : SMALL_INTEGER,
                              .value = strtoull(text, &end, 0)};
    return end != text && !*end;
}

static bool parse_name(const char *text, struct operand *o)
{
    static const struct {
        const char *name;
        struct operand is;
    } names[] = {
        {"off", {OFF}},
        {"null", {CONSTANT}},
        {"vcc", {SCALAR, .reg = VCC, .count = 2}},
        {"vcc_lo", {SCALAR, .reg = VCC, .count = 1}},
        {"vcc_hi", {SCALAR, .reg = VCC + 1, .count = 1}},
        {"exec", {SCALAR, .reg = EXEC, .count = 2}},
        {"exec_lo", {SCALAR, .reg = EXEC, .count = 1}},
        {"exec_hi", {SCALAR, .reg = EXEC + 1, .count = 1}},
        {"m0", {SCALAR, .reg = M0, .count = 1}},
        {"src_scc", {SCALAR, .reg = SCC, .count = 1}},
        {"flat_scratch_lo", {SCALAR, .reg = DISCARD, .count = 1}}, /* stacks need no base here */
        {"flat_scratch_hi", {SCALAR, .reg = DISCARD, .count = 1}},
        {"src_shared_base", {CONSTANT, .value = (uint64_t)SHARED_APERTURE << 32}},
        {"src_private_base", {CONSTANT, .value = (uint64_t)PRIVATE_APERTURE << 32}},
    };
    for (int i = 0; i < COUNT_OF(names); i++)
        if (strcmp(text, names[i].name) == 0) {
            *o = names[i].is;
            return true;
        }
    return false;
}

static bool unwrap(char **text, const char *open, const char *close)
{
    if (!starts_with(*text, open) || !ends_with(*text + strlen(open), close))
        return false;
    *text += strlen(open);
    (*text)[strlen(*text) - strlen(close)] = '\0';
    return true;
}

static bool parse_operand(const char *word, struct operand *result)
{
    char copy[64] = "", *text = copy;
    snprintf(copy, sizeof copy, "%s", word);
    bool neg = unwrap(&text, "neg(", ")") || (!isdigit(text[1]) && unwrap(&text, "-", ""));
    bool abs = unwrap(&text, "|", "|"), sext = unwrap(&text, "sext(", ")");
    unwrap(&text, "lit(", ")");
    struct operand o;
    if (!parse_register(text, "v", VECTOR, 0, &o) && !parse_register(text, "s", SCALAR, 0, &o) &&
        !parse_register(text, "a", VECTOR, AGPR, &o) &&
        !parse_register(text, "ttmp", SCALAR, TTMP, &o) && !parse_number(text, &o) &&
        !parse_name(text, &o))
        return false;
    o.neg = neg;
    o.abs = abs;
    o.sext = sext;
    *result = o;
    return true;
}

bool give_type(struct statement *statement, struct operand *o, enum type type)
{
    static const double inverse_two_pi = 0x1.45f306dc9c882p-3; /* the text has only some digits */
    if (o->kind != CONSTANT)
        return true;
    if (o->spelling == SMALL_FLOAT) {
        if (type == U16 || type == I16)
            return refuse(statement, "a float constant as a 16-bit integer");
        double real = f64_of(o->value);
        if (fabs(real - inverse_two_pi) < 1e-3)
            real = inverse_two_pi;
        o->value = type == F16             ? bits_of_f16((_Float16)real)
                   : type_bits(type) == 32 ? bits_of_f32((float)real)
                                           : bits_of_f64(real);
    } else if (o->spelling == LITERAL && o->value <= UINT32_MAX) {
        if (type == F64)
            o->value <<= 32;
        else if (type == I64)
            o->value = (uint64_t)(int32_t)o->value;
    }
    o->spelling = SMALL_INTEGER; /* so that a second call changes nothing */
    return true;
}

/* ---- Statements ---- */

bool refuse(struct statement *statement, const char *why)
{
    statement->refusal = why;
    return false;
}

static void parse_modifier(const char *word, struct modifier *modifier)
{
    int length = (int)strcspn(word, ":(");
    snprintf(modifier->name, sizeof modifier->name, "%.*s", length, word);
    snprintf(modifier->value, sizeof modifier->value, "%s", word + length + (word[length] != '\0'));
}

/* A word that is no operand counts as a modifier. */
bool parse_statement(char *text, struct statement *s)
{
    enum { ROOM_TO_RENAME = 16 };
    char *rest;
    snprintf(s->name, sizeof s->name - ROOM_TO_RENAME, "%s", strtok_r(text, " \t", &rest));
    if (ends_with(s->name, "_e32") || ends_with(s->name, "_e64"))
        *strrchr(s->name, '_') = '\0';
    for (char *word; (word = strtok_r(NULL, " \t", &rest));) {
        if (ends_with(word, ","))
            word[strlen(word) - 1] = '\0';
        if (s->operands == COUNT_OF(s->operand) || s->modifiers == COUNT_OF(s->modifier))
            return refuse(s, "too many words");
        if (parse_operand(word, &s->operand[s->operands]))
            s->operands++;
        else
            parse_modifier(word, &s->modifier[s->modifiers++]);
    }
    return true;
}

const char *take(struct statement *s, const char *modifier)
{
    for (int i = 0; i < s->modifiers; i++)
        if (strcmp(s->modifier[i].name, modifier) == 0) {
            s->modifier[i].taken = true;
            return s->modifier[i].value;
        }
    return NULL;
}

int64_t take_number(struct statement *s, const char *modifier, int64_t absent)
{
    const char *value = take(s, modifier);
    return value ? strtoll(value, NULL, 0) : absent;
}

unsigned take_bits(struct statement *s, const char *modifier, unsigned absent)
{
    const char *value = take(s, modifier);
    if (!value)
        return absent;
    unsigned bits = 0;
    for (size_t i = 0; 2 * i + 1 < strlen(value); i++)
        bits |= (unsigned)(value[2 * i + 1] == '1') << i;
    return bits;
}

unsigned take_condition(char *name, const char *prefix)
{
    static const struct {
        const char *word;
        unsigned bits;
    } conditions[] = {
        {"f_", 0},    {"lt_", 1},   {"eq_", 2},   {"le_", 3},   {"gt_", 4},   {"lg_", 5},
        {"ne_", 5},   {"ge_", 6},   {"o_", 7},    {"u_", 8},    {"nge_", 9},  {"nlg_", 10},
        {"ngt_", 11}, {"nle_", 12}, {"neq_", 13}, {"nlt_", 14}, {"tru_", 15}, {"t_", 15},
    };
    for (int i = 0; starts_with(name, prefix) && i < COUNT_OF(conditions); i++)
        if (starts_with(name + strlen(prefix), conditions[i].word)) {
            rename_part(name + strlen(prefix), conditions[i].word, "");
            return conditions[i].bits;
        }
    return 0;
}
