/* The choices that have been made, for all threads. It takes no lock and allocates nothing. */
#pragma once

#include "ops/gemm/select.h"

enum { CHOICE_KEY_WORDS = 7 };

/* All that a choice depends on. */
struct choice_key {
    uint64_t words[CHOICE_KEY_WORDS], hash;
};

struct choice_key choice_key(const struct gemm_call *call, const struct gemm_shape *shape);

bool choice_cache_find(const struct choice_key *key, struct gemm_choice *choice);

/* It may push an older choice out. */
void choice_cache_add(const struct choice_key *key, struct gemm_choice choice);
