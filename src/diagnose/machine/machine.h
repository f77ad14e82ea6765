/* What a ROCm program would meet on a machine, worked out from files and the environment alone. No
 * driver is started, no device is opened, and none of the program is run. */
#pragma once

#include "diagnose/binaries/binary.h"

enum answer { UNKNOWN, NO, YES };

enum access {
    ACCESS_UNKNOWN,
    ACCESS_GRANTED,
    ACCESS_ABSENT,
    ACCESS_WITHHELD, /* by the device cgroup of a container or a batch job */
    ACCESS_DENIED,   /* by the file's permissions */
};

struct device_file {
    const char *path;
    enum access access;

    /* Only if it is denied. */
    unsigned mode, group_id;
    const char *group; /* NULL if the number has no name here */
    bool member;       /* the group lists the user, but this session began before it did */
};

/* What it is to tell the runtime that one chip is another. */
enum verdict {
    OVERRIDE_NONE,
    OVERRIDE_IDLE, /* it names the real chip */
    OVERRIDE_SAFE,
    OVERRIDE_RISKY,
    OVERRIDE_UNJUDGED, /* the real chip is unknown */
    OVERRIDE_UNSAFE,
    OVERRIDE_NO_SUCH_CHIP,
    OVERRIDE_MALFORMED,
};

#define OVERRIDE_VARIABLE "HSA_OVERRIDE_GFX_VERSION"

/* A GPU node of the KFD topology. An unknown number is -1, and an unknown string NULL. */
struct amd_gpu {
    int node;
    const char *chip, *product;
    int64_t compute_units, wave_size, memory_bytes, firmware;
    uint64_t unique_id; /* 0 if it has none */
    enum answer integrated;
    bool sramecc, is_mi300a;
    bool has_cwsr_size;           /* the kernel says how much room a saved wave takes */
    const char *folder, *address; /* its node in the topology, and its place on the PCI bus */
    bool half_started;            /* the driver gave it no render node */
    struct device_file render;

    /* As the runtime sees it. */
    int runtime_node;     /* nodes that cannot be reached are not counted */
    int rocr_number;      /* what ROCR_VISIBLE_DEVICES calls it */
    int hip_number;       /* what HIP_VISIBLE_DEVICES calls it */
    int index;            /* what the program calls it */
    bool selected;        /* it would have an index, but for faults in permissions or overrides */
    const char *absence;  /* why it has no index */
    const char *override; /* the variable that applies to it */
    const char *effective_chip;
    enum verdict verdict;
};

/* A list of devices that the runtime stopped reading at a bad entry. */
struct bad_list {
    const char *variable, *entry;
    int choices; /* how many devices it could choose from */
};

struct nvidia_gpu {
    const char *product, *target;
    int64_t compute_units, memory_bytes;
    int index;
    enum answer integrated;
};

/* A file with GPU code, or a Tensile folder. */
struct library {
    const char *path;
    const char *tensile_owner; /* "rocblas" and so on, for a Tensile folder */
    strings targets;
    bool uses_kpack;
    const char *variable; /* that chose this folder over the library's own */
    strings own_targets;  /* which are these */
};

struct rocm_version {
    int major, minor, patch; /* major is 0 if it is unknown; patch is -1 */
    bool or_later;           /* only a lower bound is known */
    int hip_build;           /* the third number of HIP's own version, or 0 */
    const char *source;
};

enum backend { BACKEND_ROCM = 1, BACKEND_CUDA = 2, BACKEND_VULKAN = 4 };

#define PYTORCH "PyTorch"
#define LLAMA_CPP "llama.cpp"
#define OLLAMA "ollama"

/* Among the software's `names`, if ollama runs as a service, and if it runs llama.cpp's server. */
#define OLLAMA_UNIT "ollama.service"
#define OLLAMA_SERVER "llama-server"

/* Likewise, if a wrapper sets a variable that bears on GPUs, and if a script that starts GPU code
 * could not be followed throughout. */
#define WRAPPER_SETS "wrapper-sets-variables"
#define WRAPPER_UNCLEAR "wrapper-unclear"

/* Software whose build decides which GPUs it can reach. With no backend it has only the CPU. */
struct framework {
    const char *name, *path;
    unsigned backends;
};

/* A Python package, by the name of its .dist-info folder. */
struct package {
    const char *name, *version;
};

/* Why the loader would not load something, and what `subject`, `user` and `detail` are then. Saved
 * machines hold these numbers. The paths are the machine's. */
enum refusal_kind {
    REFUSED_ABSENT,         /* a name; who needs it; a file of that name for another processor */
    REFUSED_FORMAT,         /* a file that is no library; who needs it */
    REFUSED_VERSION,        /* a library; who needs it; the symbol version that it lacks */
    REFUSED_SYMBOL,         /* the same, with a symbol */
    REFUSED_STACK,          /* a library that is opened, and wants an executable stack */
    REFUSED_MOUNT,          /* a file system that is mounted noexec; a file on it */
    REFUSED_PRELOAD,        /* an entry of LD_PRELOAD */
    REFUSED_SECOND_RUNTIME, /* a HIP library, which does load; the other one */
};

struct refusal {
    enum refusal_kind kind;
    const char *subject, *user, *detail;
};

/* The libraries that a program would load. */
struct software {
    const char *place; /* where they were sought; NULL if there are none */
    bool is_install;   /* nothing says which of them the program uses */
    bool is_complete;  /* they are a program's own list */
    LIST(struct library) libraries;
    strings names;      /* of all the ROCm and MPI libraries, with GPU code or without */
    strings missing;    /* libraries that the loader would not find */
    strings unreadable; /* messages */
    const char *hip, *install_folder;
    bool install_has_missing; /* all of them */
    bool has_nvidia_code;
    int hip_interface;

    LIST(struct framework) frameworks;
    LIST(struct package) packages; /* that bear on GPUs */
    LIST(struct refusal) refusals;
    strings shell_only;     /* the user's variables that the program, as a service, does not get */
    const char *runtime;    /* ROCr's library */
    bool runtime_lacks_wsl; /* known only in WSL */
    int glibc;              /* 241 for 2.41; 0 unless a refusal depends on it */
};

struct small_file {
    const char *path, *text;
};

struct machine {
    struct region region;
    const char *root; /* "" for this machine */
    bool is_saved;    /* by `doctor --save`, so that the software and the devices are on record */
    strings environment;      /* NAME=value, for the variables that bear on GPUs */
    const char *command_path; /* PATH, where the command line changes it */
    LIST(struct small_file) files_read;
    LIST(struct device_file) devices;

    bool has_topology;
    strings unreadable_nodes;
    LIST(struct amd_gpu) gpus;
    struct device_file kfd;
    enum answer xnack;
    LIST(struct bad_list) bad_lists;

    LIST(struct nvidia_gpu) nvidia_gpus;
    const char *cuda_problem;

    struct software software;
    struct rocm_version version;
};

/* ---- host.c: the root folder and the environment ---- */

/* `root` is a folder that stands for /, or NULL. Close the machine even after a failure. */
pumice_status machine_open(struct machine *machine, const char *root);
void machine_close(struct machine *machine);

/* Whether a variable is among those that are read, shown and saved. */
bool bears_on_gpus(const char *name);

/* A variable's value, which is NULL if it is not set. To ROCm an empty one is set. */
const char *machine_variable(const struct machine *machine, const char *name);
void machine_set_variable(struct machine *machine, const char *name, const char *value);

/* Where one of the machine's paths is to be found here, and the reverse. */
const char *host_path(struct machine *machine, const char *path);
const char *machine_path(const struct machine *machine, const char *path);

/* The same for a path from the user, which may also lie outside the root. */
const char *host_locate(struct machine *machine, const char *path);

/* realpath, with the root standing for / in links. NULL if there is no such file. */
const char *host_resolve(struct machine *machine, const char *path);

/* These take the machine's paths, and keep what they find for `doctor --save`. */
const char *machine_text(struct machine *machine, const char *path);
bool machine_has(struct machine *machine, const char *path);
void machine_keep(struct machine *machine, const char *path, const char *text);
struct device_file machine_device(struct machine *machine, const char *path);

struct mount {
    const char *folder; /* NULL if no file system is known to hold the path */
    strings options;
};

/* The text of /proc/mounts, which is not kept, and the entry in it for one of the machine's paths.
 */
const char *read_mounts(struct machine *machine);
struct mount mount_of(struct machine *machine, const char *mounts, const char *path);

/* ---- The survey, in this order ---- */

void survey_topology(struct machine *machine);

/* A number in the text of a properties file, or -1 if it is absent or absurd. */
int64_t topology_property(const char *text, const char *key);

struct software_request {
    const char *const *paths;   /* programs, libraries or folders; or */
    const char *const *command; /* a command line; with neither, the ROCm install */
    bool quick;                 /* read only what the rules of `pumice run` need */
};

/* Finds the software and its ROCm version. It fails only if one of `paths` does not exist. */
pumice_status survey_software(struct machine *machine, struct software_request request);
void survey_version(struct machine *machine);

/* As struct software has it, from the C library's file, which may be NULL, or from its package. */
int glibc_version(struct machine *machine, const char *library);

/* Applies the environment to the GPUs. Call it again if that changes. */
void survey_runtime(struct machine *machine);

/* ---- Questions ---- */

/* Whether the version is known to be that or later, or known to be earlier. */
bool rocm_from(const struct machine *machine, int major, int minor);
bool rocm_before(const struct machine *machine, int major, int minor);
const char *rocm_version_text(struct machine *machine);

bool software_has(const struct machine *machine, const char *name_start);

/* These give NULL if the software has no such thing. */
const struct framework *framework_named(const struct machine *machine, const char *name);
const char *package_version(const struct machine *machine, const char *name);

/* Whether the software is known to do without ROCm, so that the install says nothing of it. */
bool software_shuns_rocm(const struct machine *machine);

/* Whether the install's libraries stand in for those of a program in which none was found. */
bool software_is_guessed(const struct machine *machine);

/* The variable by which HIP selects devices, if either is set. */
const char *hip_visibility_variable(const struct machine *machine);

/* A chip's generation: 9 for gfx90a, 11 for gfx1151, and 0 for NULL. */
int chip_generation(const char *chip);
bool chip_is_family(const char *chip, const char *family_start);
bool is_consumer_apu(const struct amd_gpu *gpu);

/* ---- saved.c: the record of what `doctor --save` cannot copy ---- */

#define SAVED_RECORD "pumice-machine.txt"

pumice_status saved_read(struct machine *machine, const char *path);
const char *saved_text(struct machine *machine);
