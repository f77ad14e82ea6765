/* An einsum equation, matched against its operands. */
#pragma once

#include "base/status.h"
#include "kernels/contract/args.h"
#include "pumice/contract.h"

/* The axes of "..." come first, the last of them lowest; then a label for each letter. */
enum { LABELS = PUMICE_MOST_AXES + 128 };

struct equation {
    int ranks[TENSORS];
    unsigned char labels[TENSORS][PUMICE_MOST_AXES]; /* of each axis */
    int64_t sizes[LABELS];                           /* -1 for a label that no operand has */
};

/* Fills in all of `equation`, C's part too, from the text and from A and B. */
pumice_status equation_read(const char *text, const pumice_view operands[2],
                            struct equation *equation);
