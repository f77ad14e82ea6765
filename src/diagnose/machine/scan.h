/* One search for the software on a machine, which the files named below share. */
#pragma once

#include "diagnose/machine/shell.h"

/* A file that was read. */
struct object {
    const char *path, *folder;
    struct binary binary;
    strings inherited; /* the DT_RPATH folders of the files that led to it */
    bool is_loaded;    /* known to be, so that all it needs must be there */
    bool is_opened;    /* by dlopen, or for a file that is */
    bool is_preloaded; /* or for a file that is */
    bool is_damaged;
};

/* A name that the process knows a library by. `object` is NULL if the file was not read. */
struct link {
    const char *name;
    struct object *object;
};

struct scan {
    struct machine *machine;
    struct read_options options;
    bool quick, names_only;
    bool found_rocm;      /* in the program, and not merely preloaded */
    bool found_by_script; /* that is, in a program that a script starts */
    struct shell shell;
    strings system;
    const char *mounts;
    LIST(struct object *) objects, waiting; /* all, and those whose needs are still to be found */

    /* The process that is being put together. */
    struct process {
        LIST(struct link) links;
        struct object *program;
        strings first_folders; /* whose libraries the program puts before all others */
        strings library_path;  /* LD_LIBRARY_PATH */
        bool preloading, opening, in_python;
    } process;
};

/* ---- scan.c: files, and the GPU code in them ---- */

/* Whether the file's name is the library's. Wheels rename one to libx-1a2b3c.so. */
bool is_library(const char *name, const char *stem);
void note_name(struct scan *scan, const char *name, struct object *object);

/* Gives NULL if there is no such file, or there was no need to read it. */
struct object *add_file(struct scan *scan, const char *path, strings inherited, bool is_loaded);

/* Adds the libraries of a folder, but for those that the process has from elsewhere. */
void add_folder(struct scan *scan, const char *folder, bool only_rocm);
void add_tensile(struct scan *scan, const char *owner, const char *folder);
void add_tensile_beside(struct scan *scan, const char *folder, const char *owner, bool required);

/* ---- loader.c: glibc's dynamic loader ---- */

/* Starts a process with what is preloaded, and loads `program`, which may be NULL. */
void start_process(struct scan *scan, const char *program);

/* Loads a library as dlopen does. It may find others in `folder`, which may be NULL. */
struct object *open_library(struct scan *scan, const char *path, const char *folder);

/* Finds what the files added so far need, and notes what the loader would refuse. */
void follow_imports(struct scan *scan);
void end_process(struct scan *scan);

/* The library that the process has by that stem, such as "libggml", or NULL. */
const struct link *find_link(const struct scan *scan, const char *stem);
const char *find_in(struct scan *scan, strings folders, const char *name);

/* ---- python.c and ggml.c: programs that open their GPU code at run time ---- */

void add_framework(struct scan *scan, const char *name, const char *path, unsigned backends);

/* These return whether the program, or the folder, is of their kind. */
bool add_python(struct scan *scan, const char *program);
bool add_python_folder(struct scan *scan, const char *folder);
bool add_ollama(struct scan *scan, const char *program);
bool add_ggml_backends(struct scan *scan);

/* For a file met in a folder, which may be one of ggml's backends. */
void note_ggml_file(struct scan *scan, const char *path);
