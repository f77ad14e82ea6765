/* Mixes of chip, kernel, firmware, ROCm and program that are known to go wrong. */
#pragma once

#include "diagnose/doctor/doctor.h"
#include "diagnose/doctor/system.h"

/* What a row is asked about. Where no GPU is listed, as in WSL, nothing is known of `gpu`. */
struct situation {
    struct machine *machine;
    const struct system *system;
    const struct amd_gpu *gpu;
    const struct gpu_facts *facts;
    int gpus_in_use;
    bool in_log; /* the user's log has one of the row's messages */
};

struct mix {
    enum severity severity;
    const char *id, *condition, *symptom;

    /* Lines of advice, and commands after "$ ". The first {} stands for what `value` gives. */
    const char *cure;
    const char *source;

    /* UNKNOWN if the mix may be there, or strikes only some who have it. That makes a note. */
    enum answer (*holds)(const struct situation *at);
    const char *(*value)(const struct situation *at);
};

extern const struct mix mixes[];
extern const int mix_count;
