#include <stdio.h>

#include "cli/command.h"
#include "cli/folders.h"
#include "compile/compile.h"

static const char **append_all(const char **end, const char *before_each, const struct words *words)
{
    for (int i = 0; i < words->count; i++) {
        if (before_each)
            *end++ = before_each;
        *end++ = words->items[i];
    }
    return end;
}

static unsigned unit_value(const char *option, const char *name)
{
    if (name && !feature_from_name(name))
        usage_error("%s is \"%s\", which is not a unit", option, name);
    return name ? feature_from_name(name) : 0;
}

static pumice_status run(int argc, char **argv)
{
    struct compile_request request = {0};
    struct words defines = {0}, includes = {0}, others = {0};
    const char *threads = NULL, *blocks = NULL, *feature = NULL, *optional = NULL, *jobs = NULL;
    bool quiet = false;
    const struct flag flags[] = {
        {"output", 'o', "BUNDLE", "the bundle to write", .text = &request.output},
        {"targets", 0, "LIST", "chips, or all, amd, nvidia, cpu; with commas (default: all)",
         .text = &request.targets},
        {"block-threads", 0, "N", "threads in a block: a multiple of 64 (default: 256)",
         .text = &threads},
        {"blocks-per-unit", 0, "N", "on NVIDIA, use few enough registers for N blocks at once",
         .text = &blocks},
        {"requires", 0, "UNIT",
         "only targets with dot, mfma, mfma_f64, wmma, mma, mma_80, mma_90, wgmma or tma",
         .text = &feature},
        {"by-family", 0, NULL,
         "compile once for each family of Vega and RDNA chips, which is quicker",
         .present = &request.by_family},
        {"uses", 0, "UNIT",
         "with --by-family, compile apart chips that have it when their family may not",
         .text = &optional},
        {"define", 'D', "MACRO", "define NAME or NAME=VALUE", .repeated = &defines},
        {"include", 'I', "DIR", "look for headers there too", .repeated = &includes},
        {"flag", 0, "FLAG", "pass a flag to clang", .repeated = &others},
        {"cpu-flags", 0, "FLAGS", "flags for the CPU's code only, such as a sanitizer's",
         .text = &request.cpu_flag},
        {"gpu-code-from", 0, "BUNDLE", "copy the GPUs' code from a bundle of the same source",
         .text = &request.gpu_bundle},
        {"clang", 0, "PATH", "the compiler (default: $PUMICE_CLANG, else the newest)",
         .text = &request.clang},
        {"jobs", 'j', "N", "compilers to run at once (default: one for each core)", .text = &jobs},
        {"quiet", 'q', NULL, "do not list the chips that clang lacks", .present = &quiet},
        {0},
    };
    request.source = parse_arguments(&cc_command, flags, argc, argv, 1, 1).items[0];
    if (!request.output)
        usage_error("-o is required");
    if (!request.targets)
        request.targets = "all";
    request.block_threads = (int)integer_value("--block-threads", threads, 64, 1024, 256);
    request.blocks_per_unit = (int)integer_value("--blocks-per-unit", blocks, 1, 32, 0);
    request.jobs = (int)integer_value("--jobs", jobs, 1, 1024, 0);
    request.features = unit_value("--requires", feature);
    request.used_features = unit_value("--uses", optional);

    char headers[PATH_MAX], left_out[LEFT_OUT_BYTES];
    TRY(header_folder(headers));
    const char *clang_flags[5 * MOST_REPEATS + 3] = {"-I", headers};
    append_all(append_all(append_all(clang_flags + 2, "-D", &defines), "-I", &includes), NULL,
               &others);
    request.flags = clang_flags;
    TRY(compile_bundle(&request, left_out));
    if (*left_out && !quiet)
        fprintf(stderr, "pumice cc: left out, as this clang does not know them: %s\n", left_out);
    return PUMICE_OK;
}

const struct command cc_command = {
    "cc",
    "compile your own kernels into a bundle",
    "KERNELS.c -o BUNDLE [OPTIONS]",
    "Compiles plain C, written with <pumice/kernel.h>, for AMD, NVIDIA and the CPU into one\n"
    "bundle, which pumice_module_load_file loads. It needs clang and lld, 19 or later, and no SDK.",
    run,
};
