#include "compile/clang.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/interruption.h"
#include "base/settings.h"
#include "base/util.h"

enum { OLDEST_CLANG = 19, NEWEST_CLANG = 30, MOST_WORDS = 512 };

/* Clang 19 takes generic targets for experimental. */
#define FORCE_GENERIC "-mllvm --amdgpu-force-generic-version=1"

/* A command line. It never passes through a shell. */
struct command {
    char *words[MOST_WORDS + 1];
    int count;
    bool overflowed;
};

__attribute__((format(printf, 2, 3))) static void add(struct command *command, const char *format,
                                                      ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (command->count < MOST_WORDS &&
        vasprintf(&command->words[command->count], format, arguments) >= 0)
        command->count++;
    else
        command->overflowed = true;
    va_end(arguments);
    command->words[command->count] = NULL;
}

/* Adds each word of a fixed string. */
static void add_words(struct command *command, const char *words)
{
    for (size_t length; (length = strcspn(words, " ")); words += length + (words[length] == ' '))
        add(command, "%.*s", (int)length, words);
}

static pumice_status spawn(const struct command *command, const char *log)
{
    if (command->overflowed)
        return INVALID("clang's command line has over %d words", MOST_WORDS);
    if (interruption_is_waiting())
        return FAILURE(PUMICE_TIMEOUT, "interrupted");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    if (log) {
        posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT | O_TRUNC,
                                         0600);
        posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    }
    pid_t child;
    int exit_status = 0,
        error = posix_spawnp(&child, command->words[0], &actions, NULL, command->words, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        return FAILURE(PUMICE_UNSUPPORTED, "cannot run %s: %s", command->words[0], strerror(error));
    while (waitpid(child, &exit_status, 0) < 0 && errno == EINTR)
        continue;
    return exit_status == 0 ? PUMICE_OK
                            : FAILURE(PUMICE_FILE_ERROR, "%s failed", command->words[0]);
}

/* Runs the command and frees it. Its output goes to the file `log`, or to ours. */
static pumice_status run(struct command *command, const char *log)
{
    pumice_status status = spawn(command, log);
    for (int i = 0; i < command->count; i++)
        free(command->words[i]);
    return status;
}

static pumice_status try_clang(const char *path, const char *scratch, struct clang *clang)
{
    struct command command = {0};
    add(&command, "%s", path);
    add_words(&command, "--target=amdgcn-amd-amdhsa -nogpulib --print-supported-cpus");
    pumice_status status = run(&command, scratch);
    file_read_text(scratch, clang->amd_chips, sizeof clang->amd_chips);
    if (status == PUMICE_FILE_ERROR)
        return FAILURE(status, "%s cannot list AMD's chips: %.1000s", path, clang->amd_chips);
    TRY(status);
    const char *version = strstr(clang->amd_chips, "clang version ");
    long major = version ? strtol(version + strlen("clang version "), NULL, 10) : 0;
    if (major < OLDEST_CLANG)
        return FAILURE(PUMICE_UNSUPPORTED, "%s is not clang %d or later", path, OLDEST_CLANG);
    snprintf(clang->path, sizeof clang->path, "%s", path);
    return PUMICE_OK;
}

pumice_status clang_find(const char *given, const char *scratch, struct clang *clang)
{
    if (!given)
        given = setting_text("PUMICE_CLANG");
    if (given)
        return try_clang(given, scratch, clang);
    for (int version = NEWEST_CLANG; version >= OLDEST_CLANG; version--) {
        char name[32];
        snprintf(name, sizeof name, "clang-%d", version);
        if (try_clang(name, scratch, clang) == PUMICE_OK)
            return PUMICE_OK;
    }
    if (try_clang("clang", scratch, clang) == PUMICE_OK)
        return PUMICE_OK;
    return FAILURE(PUMICE_UNSUPPORTED,
                   "kernels need clang and lld, version %d or later: install them, "
                   "or name a clang in PUMICE_CLANG",
                   OLDEST_CLANG);
}

bool clang_knows(const struct clang *clang, const struct target *target)
{
    char line[64];
    snprintf(line, sizeof line, "\t%s\n", target->name);
    return target->vendor != VENDOR_AMD || strstr(clang->amd_chips, line);
}

/* The oldest PTX that each target allows, so that old drivers load it. No SDK is looked for. */
static void add_nvidia_flags(struct command *command, const struct target *target)
{
    add_words(command, "--target=nvptx64-nvidia-cuda -nogpulib --cuda-path=/nonexistent -S -Xclang "
                       "-target-feature -Xclang");
    add_words(command, target->features & FEATURE_PTX_80 ? "+ptx80" : "+ptx70");
    add(command, "-march=%s", target->name);
    add(command, "-DPUMICE_TARGET_SM=%ld", strtol(target->name + strlen("sm_"), NULL, 10));
}

/* Version 5 loads from ROCm 5.2 on; generic targets need version 6. Without the block's size the
 * compiler plans for 1,024 threads, and spills. */
static void add_amd_flags(struct command *command, const struct target *target, const char *id,
                          const struct compile_request *request, bool listing)
{
    add_words(command,
              "--target=amdgcn-amd-amdhsa -nogpulib -Xclang -default-function-attr -Xclang");
    add(command, "amdgpu-flat-work-group-size=1,%d", request->block_threads);
    /* Accesses stay as narrow as their alignment, so nothing hangs on the GPU's alignment mode. */
    add_words(command, "-Xclang -target-feature -Xclang -unaligned-access-mode");
    add(command, "-mcpu=%s", id);
    /* Asked for version 6 in the usual way, clang 19 gives a warning that nothing turns off. */
    add_words(command, target_is_generic(target) ? "-Xclang -mcode-object-version=6 -mllvm "
                                                   "--amdhsa-code-object-version=6"
                                                 : "-mcode-object-version=5");
    add(command, "-DPUMICE_TARGET_WAVE=%d", target->wave);
    if (target_is_generic(target) && !listing)
        add_words(command, FORCE_GENERIC);
    if (target->features & FEATURE_DOT)
        add_words(command, "-DPUMICE_TARGET_DOT");
    if (target->features & FEATURE_MFMA_F64)
        add_words(command, "-DPUMICE_TARGET_MFMA_F64");
}

/* A kernel is linked with no library, and AArch64's atomics would otherwise call into libgcc. */
static void add_cpu_flags(struct command *command, const struct compile_request *request)
{
    add_words(command, "-O2 -shared -fPIC -nostdlib -fvisibility=hidden");
#if defined(__aarch64__)
    add_words(command, "-mno-outline-atomics");
#endif
    if (request->cpu_flag)
        add_words(command, request->cpu_flag);
}

pumice_status clang_compile(const struct clang *clang, const struct compile_request *request,
                            const char *id, enum clang_output form, const char *output)
{
    bool listing = form == CLANG_LISTING;
    const struct target *target = target_find(id);
    struct command command = {0};
    add(&command, "%s", clang->path);
    add_words(&command, "-std=gnu11 -O3 -ffreestanding -fno-strict-aliasing -Wno-psabi "
                        "-Wno-unused-command-line-argument -fno-crash-diagnostics");
    add(&command, "-DPUMICE_BLOCK_THREADS=%d", request->block_threads);
    if (target->vendor == VENDOR_NVIDIA)
        add_nvidia_flags(&command, target);
    else if (target->vendor == VENDOR_AMD)
        add_amd_flags(&command, target, id, request, listing);
    else
        add_cpu_flags(&command, request);
    for (const char *const *flag = request->flags; *flag; flag++)
        add(&command, "%s", *flag);
    if (listing)
        add_words(&command, "-DPUMICE_LISTING_KERNELS -fno-sanitize=all -O0 -S -emit-llvm -w");
    if (form == CLANG_QUIET_IR)
        add_words(&command, "-S -emit-llvm");
    if (form == CLANG_ASSEMBLY)
        add_words(&command, "-S");
    add_words(&command, "-x c");
    add(&command, "%s%s", *request->source == '-' ? "./" : "", request->source);
    add_words(&command, "-o");
    add(&command, "%s", output);
    pumice_status status = run(&command, form == CLANG_QUIET_IR ? "/dev/null" : NULL);
    if (status != PUMICE_OK)
        return FAILURE(status, "cannot compile %s for %s: %s", request->source, id,
                       pumice_last_error());
    return PUMICE_OK;
}

pumice_status clang_assemble(const struct clang *clang, const char *source, const char *id,
                             const char *output)
{
    struct command command = {0};
    add(&command, "%s", clang->path);
    add_words(&command, "--target=amdgcn-amd-amdhsa -mcode-object-version=5 -x assembler");
    add(&command, "-mcpu=%s", id);
    if (target_is_generic(target_find(id))) /* the assembly itself asks for object version 6 */
        add_words(&command, FORCE_GENERIC);
    add(&command, "%s", source);
    add_words(&command, "-o");
    add(&command, "%s", output);
    pumice_status status = run(&command, NULL);
    return status == PUMICE_OK
               ? status
               : FAILURE(status, "cannot assemble for %s: %s", id, pumice_last_error());
}
