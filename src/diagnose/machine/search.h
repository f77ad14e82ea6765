/* Where the loader and the shell look for things. Every path here is this host's. */
#pragma once

#include "diagnose/machine/machine.h"

/* The folders of LD_LIBRARY_PATH, or of an ELF file's own list, in which $ORIGIN is `origin`. */
strings search_list(struct machine *machine, const char *list, const char *origin);

/* The folders that the loader tries last. */
strings system_folders(struct machine *machine);

/* The folders with the libraries of the ROCm install that a program would most likely get. */
strings install_folders(struct machine *machine);

/* The file that a command's name stands for, or NULL. */
const char *find_program(struct machine *machine, const char *name);

/* The program on a script's #! line, as it is written there, or NULL. */
const char *interpreter_named(struct machine *machine, const char *script);

bool is_rocm_library(const char *name);
