/* What will go wrong on a machine, why, and what to do about it. */
#pragma once

#include "diagnose/machine/machine.h"

enum severity { SEVERITY_ERROR, SEVERITY_WARNING, SEVERITY_NOTE };

struct finding {
    const char *id; /* docs/findings.md lists them, and a test holds it to that */
    enum severity severity;
    const char *message;
    strings evidence;
    strings fix;          /* the best cure: lines for a shell, in which advice is a comment */
    strings alternatives; /* the next best, each with its lines joined */
    bool is_tentative;    /* so its commands are comments, unless the log bears it out */
    bool leaves_unchecked;

    strings explains; /* the messages of the log */
    double weight;    /* how surely they point to it */
};

/* A message in the user's log, and the ids of the findings that could explain it. */
struct clue {
    const char *message;
    strings causes;
};

struct diagnosis {
    struct machine *machine;
    int streams;     /* that the program opens on a GPU, or 0 if that is unknown */
    const char *log; /* the path of what the program printed, "-" for standard input, or NULL */

    LIST(struct clue) clues;
    LIST(struct finding) findings; /* those that explain the log, and then the rest, worst first */
    enum { IN_FIX, BEFORE_ALTERNATIVE, IN_ALTERNATIVE } writing;
};

/* Surveys an open machine, and checks it. Only on NVIDIA's GPUs does it ask a driver. */
pumice_status diagnose(struct machine *machine, const char *const *paths,
                       struct diagnosis *diagnosis);

/* The finding to act on first, or NULL. */
const struct finding *next_step(const struct diagnosis *diagnosis);

/* Writes a folder from which machine_open reads the same machine. It appears whole or not at all.
 */
pumice_status save_machine(struct machine *machine, const char *folder);
