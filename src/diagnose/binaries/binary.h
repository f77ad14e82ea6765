/* The GPU targets in a file or a Tensile folder. Nothing that is read is loaded or run. */
#pragma once

#include <sys/stat.h>

#include "diagnose/region.h"

/* How much is read. Damage shows only in what is read. */
enum depth {
    DEPTH_FIRST,  /* the table of a file's first bundle */
    DEPTH_TABLES, /* every table, and the first 64 MiB of compressed code */
    DEPTH_ALL,    /* all compressed code too */
};

struct version_need {
    const char *library, *version;
};

struct binary {
    const char *kind; /* "elf", "offload-bundle" and so on; NULL if no reader knows the file */
    strings targets;  /* sorted ids: gfx90a:xnack-, sm_90a, and compute_90 for NVIDIA's PTX */
    int64_t bundles;  /* that hold them */
    bool uses_kpack;  /* its code has been moved to archives, which may not be installed */
    bool is_pumice;   /* in whose bundles sm_80 means PTX */

    /* What the dynamic loader reads. */
    int machine; /* ELF's number for its processor, or 0 */
    bool executable_stack;
    strings needed;
    const char *soname, *rpath, *runpath;
    int hip_interface; /* in HIP's own library, the newest symbol version: 602 for hip_6.2 */

    /* Only if `symbols` is asked for. Of the symbols, only those of ROCm's libraries are kept. */
    LIST(struct version_need) versions_needed;
    strings versions_defined, imports, exports;
};

/* The library that defines such a symbol, as in "libamdhip64", or NULL. */
const char *rocm_library_of(const char *symbol);

/* By the header alone. A `machine` of 0 stands for any 64-bit processor. */
bool is_elf(const char *path);
bool is_for_another_processor(const char *path, int machine);

/* The variables that move the search for kpack archives. Either may be NULL. */
struct kpack_search {
    const char *path, *prefix;
};

/* Starting zstd costs as much as reading a file's first table, so many files can share one. */
struct unpacker {
    struct ZSTD_DCtx_s *zstd;
};

void unpacker_free(struct unpacker *unpacker);

struct read_options {
    enum depth depth;
    struct kpack_search kpack;
    struct unpacker *unpacker; /* may be NULL */
    bool symbols;
};

/* A file that no reader knows is no failure. A failure's message starts with the path. */
pumice_status binary_read(struct region *region, const char *path, struct read_options options,
                          struct binary *binary);

/* How a library treats a subfolder with a chip's name. */
enum tensile_layout {
    TENSILE_ENTERS_ALWAYS,     /* rocBLAS: even an empty one hides the files beside it */
    TENSILE_ENTERS_IF_INDEXED, /* hipBLASLt */
    TENSILE_NEVER_ENTERS,      /* hipBLASLt, when its variable names the folder */
};

/* The chips that a library can serve from a Tensile folder, by the names of its files. */
strings tensile_targets(struct region *region, const char *folder, enum tensile_layout layout);

/* The library that a Tensile folder belongs to, by its path: "rocblas", "hipblaslt" or
 * "hipsparselt". */
const char *tensile_owner(const char *folder);
enum tensile_layout tensile_layout_of(const char *owner);
bool is_tensile_file(const char *name);

/* What a walk through a folder calls. The paths last only until the call returns. */
struct visitor {
    void (*file)(void *context, const char *path, const struct stat *facts);
    void (*tensile)(void *context, const char *folder);
    void (*unreadable)(void *context, const char *folder); /* with pumice_last_error() set */
    void *context;
};

/* Visits each regular file once, in order, however many links lead to it. A Tensile folder stands
 * for its files. */
pumice_status walk_folder(const char *folder, const struct visitor *visitor);
