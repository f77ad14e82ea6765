#include "runtime/sram_ecc.h"

#include <elf.h>
#include <string.h>

#include "base/targets.h"

/* ---- GCN5's encodings, from AMD's manual of the Vega instruction set ---- */

enum { VINTRP = 0x35, DS = 0x36, FLAT = 0x37, MUBUF = 0x38 }; /* a first word's top six bits */
enum { SDWA = 249, DPP = 250, LITERAL = 255 };                /* sources that take a second word */

static uint32_t bits(uint32_t word, int first, int count)
{
    return word >> first & ((1U << count) - 1);
}

static bool vector_has_second_word(uint32_t word)
{
    enum { MADMK_F32 = 23, MADAK_F32 = 24, MADMK_F16 = 36, MADAK_F16 = 37 };
    uint32_t source = bits(word, 0, 9), opcode = bits(word, 25, 6);
    return source == SDWA || source == DPP || source == LITERAL || opcode == MADMK_F32 ||
           opcode == MADAK_F32 || opcode == MADMK_F16 || opcode == MADAK_F16;
}

static bool scalar_has_second_word(uint32_t word)
{
    enum { FIRST_SOPK = 0x60, SETREG_IMM32 = 0x74, SOP1 = 0x7d, SOPC = 0x7e };
    uint32_t opcode = bits(word, 23, 7);
    if (opcode < FIRST_SOPK || opcode == SOPC)
        return bits(word, 0, 8) == LITERAL || bits(word, 8, 8) == LITERAL;
    return opcode == SOP1 ? bits(word, 0, 8) == LITERAL : opcode == SETREG_IMM32;
}

static bool has_second_word(uint32_t word)
{
    switch (bits(word, 30, 2)) {
    case 2:  return scalar_has_second_word(word);
    case 3:  return bits(word, 26, 6) != VINTRP;
    default: return vector_has_second_word(word);
    }
}

/* Each encoding has six: a byte, a signed byte and a short, each into either half. */
static bool is_d16_load(uint32_t word)
{
    enum { FIRST_IN_LDS = 86, FIRST_IN_MEMORY = 32, FORMS = 6 };
    uint32_t encoding = bits(word, 26, 6);
    if (encoding == DS)
        return bits(word, 17, 8) - FIRST_IN_LDS < FORMS;
    return (encoding == FLAT || encoding == MUBUF) && bits(word, 18, 7) - FIRST_IN_MEMORY < FORMS;
}

static bool text_has_d16_load(const unsigned char *text, size_t bytes)
{
    uint32_t word;
    for (size_t at = 0; at + sizeof word <= bytes; at += has_second_word(word) ? 8 : 4) {
        memcpy(&word, text + at, sizeof word);
        if (is_d16_load(word))
            return true;
    }
    return false;
}

/* ---- Code objects ---- */

static bool lies_within(uint64_t offset, uint64_t size, size_t bytes)
{
    return offset <= bytes && size <= bytes - offset;
}

/* A damaged object is left for the driver to refuse. */
static bool object_has_d16_load(const unsigned char *code, size_t bytes)
{
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    if (bytes < sizeof header)
        return false;
    memcpy(&header, code, sizeof header);
    if (!lies_within(header.e_phoff, header.e_phnum * sizeof segment, bytes))
        return false;
    for (size_t i = 0; i < header.e_phnum; i++) {
        memcpy(&segment, code + header.e_phoff + i * sizeof segment, sizeof segment);
        if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) &&
            lies_within(segment.p_offset, segment.p_filesz, bytes) &&
            text_has_d16_load(code + segment.p_offset, segment.p_filesz))
            return true;
    }
    return false;
}

pumice_status sram_ecc_check(const char *device_id, const char *code_id, const void *code,
                             size_t bytes)
{
    static const char ecc_on[] = ":sramecc+";
    const struct target *target = target_find(code_id);
    bool in_doubt = strstr(device_id, ecc_on) && !strstr(code_id, ecc_on) && target &&
                    strcmp(target->family, "GCN5") == 0;
    if (!in_doubt || !object_has_d16_load(code, bytes))
        return PUMICE_OK;
    return FAILURE(PUMICE_UNSUPPORTED,
                   "the code for %s would give wrong results on %s: it loads halves of registers, "
                   "which SRAM ECC does not allow for. Compile it again with this version of "
                   "Pumice, for the target %.*s",
                   code_id, device_id, (int)strcspn(device_id, ":"), device_id);
}
