/* The table of settings that `pumice run` applies, and of those that `pumice tune env` tries. */
#pragma once

#include "diagnose/machine/machine.h"
#include "diagnose/settings/profile.h"

#define SCRATCH_VARIABLE "HSA_NO_SCRATCH_RECLAIM"
#define POOL_VARIABLE "ROC_SIGNAL_POOL_SIZE"

enum preset { PRESET_DEFAULT, PRESET_THROUGHPUT, PRESET_NONE };
extern const char *const preset_names[]; /* NULL ends them */

struct plan;

struct rule {
    const char *id;
    enum preset preset;
    const char *variable, *value;
    const char *condition, *reason, *source;

    /* It applies if this holds for any GPU in use, and unless `harm` gives a reason for any. */
    bool (*holds)(const struct machine *machine, const struct amd_gpu *gpu);
    const char *(*harm)(const struct machine *machine, const struct amd_gpu *gpu);

    /* For a rule whose variable or value depends on the machine. */
    void (*apply)(struct machine *machine, const struct rule *rule, struct plan *plan);
};

extern const struct rule rules[];
extern const int rule_count;

const struct rule *rule_find(const char *id);

/* The first GPU in use for which the rule's condition holds, or NULL. */
const struct amd_gpu *rule_subject(const struct machine *machine, const struct rule *rule);

/* Whether ROCr keeps the chip's copy engines off. */
bool engines_unsafe(const struct amd_gpu *gpu);

struct decision {
    enum { DECISION_SET, DECISION_KEPT, DECISION_LEFT_OUT } kind;
    const char *variable, *value; /* a value that is kept is the user's */
    const char *reason;
    bool is_private; /* it is no setting of a GPU's, so its value may be a password */
};

struct plan {
    LIST(struct decision) decisions;
    assignments profile;
    bool is_guess; /* nothing shows which libraries the command would load */
};

struct plan_request {
    enum preset preset;
    const char *profile;
    const char *const *paths, *const *command; /* as in struct software_request */
    bool assumes_install; /* the program is known to use ROCm, though it may link none of it */
};

/* Surveys an open machine, and decides what to set. The user's values come first, then the
 * profile's, then the rules'. The machine's environment is left as the program's would be. */
pumice_status make_plan(struct machine *machine, struct plan_request request, struct plan *plan);

/* What is worth measuring on the GPUs in use. */
assignments tuning_candidates(struct machine *machine);
