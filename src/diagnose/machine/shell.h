/* Reading a wrapper script, without running it, for the programs that it starts and the variables
 * that it gives them. Only as much of the shell is known as such scripts use. */
#pragma once

#include "diagnose/machine/search.h"

struct shell {
    struct machine *machine;
    void (*start)(void *context, const char *const *command); /* for each program's command line */
    void *context;
    bool stops_if_unsure;

    strings variables;  /* NAME=value, latest last */
    const char *folder; /* where `cd` led, or NULL */
    char *words;        /* room for the one that is being read at each depth */
    int depth, branches, commands;
    bool has_ended;     /* by `exec` */
    bool sets_for_gpus; /* a variable that bears on them */
    bool is_unsure;     /* of a program, or of such a variable */
};

bool is_shell(const char *program);

/* These return whether the file is a shell script, and whether the word is NAME=value. */
bool shell_read_file(struct shell *shell, const char *path);
bool shell_export(struct shell *shell, const char *word);

void shell_read_text(struct shell *shell, const char *text);

/* Where the shell would find a file or a program, or NULL. */
const char *shell_find(struct shell *shell, const char *word);

/* Puts the programs of a Python environment first, as its `activate` does. */
void shell_activate(struct shell *shell, const char *folder_of_programs);
