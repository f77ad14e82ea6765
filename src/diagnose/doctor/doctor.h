/* What will go wrong on a machine, why, and what to do about it. */
#pragma once

#include "diagnose/machine/machine.h"

enum severity { SEVERITY_ERROR, SEVERITY_WARNING, SEVERITY_NOTE };

struct finding {
    const char *id; /* docs/findings.md lists them, and a test holds it to that */
    enum severity severity;
    const char *message;
    strings evidence;
    strings fix; /* lines for a shell, in which advice is a comment */
};

struct diagnosis {
    struct machine *machine;
    int streams;                   /* that the program opens on a GPU, or 0 if that is unknown */
    LIST(struct finding) findings; /* worst first */
};

/* Surveys an open machine, and checks it. Only on NVIDIA's GPUs does it ask a driver. */
pumice_status diagnose(struct machine *machine, const char *const *paths,
                       struct diagnosis *diagnosis);

/* Writes a folder from which machine_open reads the same machine. It appears whole or not at all.
 */
pumice_status save_machine(struct machine *machine, const char *folder);
