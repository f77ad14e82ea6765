/* A hash table in which a key may lie in any of a few neighbouring entries. Each entry is guarded
 * by a sequence lock: its count is odd while it is written, and a reader that sees the count change
 * has missed. A writer that meets another gives up. */
#include "ops/gemm/choice_cache.h"

#include <stdatomic.h>

#include "kernels/gemm/ends.h"

enum { INDEX_BITS = 13, WAYS = 8 };

static struct entry {
    atomic_uint sequence; /* 0 while it is empty */
    atomic_int splits;
    _Atomic(const struct gemm_kernel *) kernel;
    _Atomic uint64_t words[CHOICE_KEY_WORDS];
} entries[(1 << INDEX_BITS) + WAYS];

static uint64_t mix(uint64_t hash, uint64_t word)
{
    return (hash ^ hash >> 32 ^ word) * UINT64_C(0x9e3779b97f4a7c15);
}

static uint64_t kind_of_scale(struct gemm_scale scale)
{
    return (uint64_t)(!!scale.data << 3 | !!scale.line_stride << 2 | !!scale.k_stride << 1 |
                      !!scale.line_bits);
}

/* What else a kernel may go by, that a shape does not say. */
static uint64_t kind_of_call(const struct gemm_call *call)
{
    const gemm_args *args = &call->work.first;
    return (uint64_t)args->b.type << 24 | (uint64_t)args->c_type << 16 |
           kind_of_scale(args->a.scale) << 12 | kind_of_scale(args->b.scale) << 8 |
           (uint64_t)!!call->interleaved << 3 | (uint64_t)call->work.ends.axis << 1 |
           call->avoids_flush;
}

/* Should two lists of groups share a hash, the one's kernel is still right for the other. */
struct choice_key choice_key(const struct gemm_call *call, const struct gemm_shape *shape)
{
    uint64_t sizes = call->work.ends.axis ? (uint64_t)divided_size(&call->work) : 0;
    for (int64_t i = 0; call->groups && i < call->work.count; i++) {
        const struct gemm_group *group = &call->groups[i];
        sizes = mix(mix(sizes, (uint64_t)group->m << 32 | (uint64_t)group->n), (uint64_t)group->k);
    }
    struct choice_key key = {{(uint64_t)shape->m, (uint64_t)shape->n, (uint64_t)shape->k,
                              (uint64_t)shape->count,
                              (uint64_t)shape_kind(shape) << 32 | kind_of_call(call),
                              (uintptr_t)call->queue->device, sizes}};
    for (int i = 0; i < CHOICE_KEY_WORDS; i++)
        key.hash = mix(key.hash, key.words[i]);
    return key;
}

static struct entry *first_way(const struct choice_key *key)
{
    return &entries[key->hash >> (64 - INDEX_BITS)];
}

bool choice_cache_find(const struct choice_key *key, struct gemm_choice *choice)
{
    for (struct entry *entry = first_way(key); entry < first_way(key) + WAYS; entry++) {
        unsigned sequence = entry->sequence;
        int same = 0;
        while (same < CHOICE_KEY_WORDS && entry->words[same] == key->words[same])
            same++;
        *choice = (struct gemm_choice){entry->kernel, entry->splits};
        if (same == CHOICE_KEY_WORDS && sequence % 2 == 0 && entry->sequence == sequence)
            return true;
    }
    return false;
}

/* The entry that has been written least often is the one to go, so each takes its turn. */
void choice_cache_add(const struct choice_key *key, struct gemm_choice choice)
{
    struct entry *entry = first_way(key);
    for (struct entry *other = entry + 1; other < first_way(key) + WAYS; other++)
        if (other->sequence < entry->sequence)
            entry = other;
    unsigned sequence = entry->sequence & ~1U;
    if (!atomic_compare_exchange_strong(&entry->sequence, &sequence, sequence + 1))
        return;
    for (int i = 0; i < CHOICE_KEY_WORDS; i++)
        entry->words[i] = key->words[i];
    entry->kernel = choice.kernel;
    entry->splits = choice.splits;
    entry->sequence = sequence + 2;
}
