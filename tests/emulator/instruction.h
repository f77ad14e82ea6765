/* A decoded instruction: the function that runs it, and what that function needs. */
#pragma once

#include "tests/emulator/module.h"
#include "tests/emulator/statement.h"

#pragma GCC visibility push(hidden)

enum class { VALU, MATRIX, SALU, SMEM, VMEM, LDS, BRANCH, BARRIER, OTHER, CLASSES };

/* Where loads wait for their answers. See waits.c. */
enum queue { NO_QUEUE, VMEM_QUEUE, LDS_QUEUE, SMEM_QUEUE, QUEUES };

/* One operation on every lane. Packed and dual instructions are two of them. */
struct lane_step {
    const struct vector_op *op;
    struct operand to, flag, from[3];
    uint32_t parameter;
    bool clamp, sets_exec;
};

struct scalar_step {
    const struct scalar_op *op;
    struct operand to, from[2];
    unsigned parameter;
};

struct access {
    enum space { GLOBAL, FLAT, SHARED, PRIVATE, PRIVATE_BUFFER } space;
    enum { LOAD, STORE, ATOMIC } verb;
    const struct data_form *form;
    const struct atomic_op *atomic;
    struct operand to, address, base, data[2];
    int64_t offset[2];
    int pieces; /* 2 for LDS instructions with two addresses */
};

/* A matrix instruction's factors. AMD calls E4M3 fp8, and E5M2 bf8. */
enum format { IN_F64, IN_F32, IN_F16, IN_BF16, IN_I8, IN_U8, IN_FP8, IN_BF8 };

/* D = A * B + C, where D has `side` rows and columns. */
struct product {
    struct operand d, a, b, c;
    int side, depth;
    enum type sums;         /* F32, F64 or I32 */
    enum format formats[2]; /* of A and of B */
};

struct wave;

struct instruction {
    void (*run)(struct wave *, const struct instruction *);
    enum class class;
    unsigned size;
    bool ran;
    int vgprs, agprs; /* how many of each it needs */
    struct {
        int first, count; /* SGPRs, and from SGPRS on vector registers */
    } named[12];
    int names;
    union {
        struct {
            struct lane_step step[2];
            int steps;
        };
        struct scalar_step scalar;
        struct access access;
        struct product product;
        int wait[QUEUES]; /* how many may stay outstanding; -1 for any number */
    };
    char text[200];
};

/* Decodes on first use. Complains and returns NULL if the instruction is not emulated. */
struct instruction *instruction_at(struct module *module, uint64_t address);

/* Writes the text of the instruction at `code`. Returns its size, or 0. */
size_t disassemble(const char *target_id, const uint8_t *code, size_t left, char *text,
                   size_t room);

/* Each returns whether it knows the statement, and if so has filled in the instruction. */
bool decode_control(struct statement *s, struct instruction *in);
bool decode_wait(struct statement *s, struct instruction *in);
bool decode_scalar(struct statement *s, struct instruction *in);
bool decode_vector(struct statement *s, struct instruction *in);
bool decode_dual(struct statement *first, struct statement *second, struct instruction *in);
bool decode_memory(struct statement *s, struct instruction *in);
bool decode_matrix(struct statement *s, struct instruction *in);

#pragma GCC visibility pop
