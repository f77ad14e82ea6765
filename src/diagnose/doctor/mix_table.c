/* The table of known-bad mixes. docs/mixes.md lists the rows, and a test holds it to that. The
 * messages that point to a row are in symptoms.c. */
#include <string.h>

#include "base/util.h"
#include "diagnose/doctor/checks.h"
#include "diagnose/doctor/mixes.h"

static enum answer yes_if(bool condition)
{
    return condition ? YES : NO;
}

static enum answer maybe_if(bool condition)
{
    return condition ? UNKNOWN : NO;
}

static bool chip_is(const struct situation *at, const char *chip)
{
    return same_text(at->gpu->chip, chip);
}

static bool family_is(const struct situation *at, const char *family_start)
{
    return chip_is_family(at->gpu->chip, family_start);
}

static const char *variable(const struct situation *at, const char *name)
{
    return machine_variable(at->machine, name);
}

static bool is_on(const struct situation *at, const char *name)
{
    const char *value = variable(at, name);
    return value && (same_text(value, "1") || strcasecmp(value, "true") == 0);
}

static bool driver_before(const struct situation *at, int64_t release)
{
    return at->system->driver > 0 && at->system->driver < release;
}

static bool uses(const struct situation *at, const char *name)
{
    const struct framework *framework = framework_named(at->machine, name);
    return framework && framework->backends & BACKEND_ROCM;
}

static bool uses_ggml(const struct situation *at)
{
    return uses(at, LLAMA_CPP) || uses(at, OLLAMA);
}

/* Every install has RCCL, so that says little of the program. */
static enum answer uses_collectives(const struct situation *at)
{
    if (at->gpus_in_use < 2 || at->gpu->integrated == YES)
        return NO;
    if (at->machine->software.is_install)
        return UNKNOWN;
    return yes_if(software_has(at->machine, "librccl"));
}

/* ---- Kernel and firmware ---- */

/* 7.9 and 7.10 were previews, made before 7.2. */
static enum answer halo_has_old_rocm(const struct situation *at)
{
    const struct machine *machine = at->machine;
    return yes_if(
        chip_is(at, "gfx1151") &&
        (rocm_before(machine, 7, 2) || (rocm_from(machine, 7, 9) && rocm_before(machine, 7, 11))));
}

static enum answer halo_has_old_kernel(const struct situation *at)
{
    return yes_if(chip_is(at, "gfx1151") && !at->gpu->has_cwsr_size);
}

static enum answer halo_has_bad_firmware(const struct situation *at)
{
    if (!chip_is(at, "gfx1151"))
        return NO;
    return at->facts->mes_firmware < 0 ? maybe_if(at->in_log)
                                       : yes_if(at->facts->mes_firmware == 0x83);
}

/* A kernel that exports cwsr_size has had later fixes carried back to it. */
static enum answer halo_hangs_in_cwsr(const struct situation *at)
{
    if (!chip_is(at, "gfx1151") || !at->system->cwsr_enable ||
        !driver_before(at, RELEASE(6, 18, 0)))
        return NO;
    return at->gpu->has_cwsr_size ? UNKNOWN : YES;
}

static enum answer phoenix_hangs_in_cwsr(const struct situation *at)
{
    return maybe_if(chip_is(at, "gfx1103") && at->system->cwsr_enable &&
                    (at->system->kernel || at->in_log));
}

static enum answer rdna4_never_idles(const struct situation *at)
{
    if (!family_is(at, "RDNA4") || same_text(variable(at, "GPU_MAX_HW_QUEUES"), "1"))
        return NO;
    if (at->facts->mes_firmware < 0)
        return uses_ggml(at) ? YES : UNKNOWN;
    return yes_if(at->facts->mes_firmware < 0x8b);
}

static enum answer lacks_atomics(const struct situation *at)
{
    return yes_if(at->facts->atomics == NO && at->gpu->integrated != YES);
}

static enum answer failed_to_resume(const struct situation *at)
{
    return yes_if(same_text(at->facts->power_state, "error"));
}

static enum answer may_lock_on_waking(const struct situation *at)
{
    return maybe_if(chip_is(at, "gfx1201") && at->gpus_in_use > 1 &&
                    same_text(at->facts->power_control, "auto"));
}

static enum answer polaris_is_dropped(const struct situation *at)
{
    return yes_if(chip_generation(at->gpu->chip) == 8 && rocm_from(at->machine, 7, 0));
}

static enum answer runtime_lacks_wsl(const struct situation *at)
{
    return yes_if(at->machine->software.runtime_lacks_wsl && !at->machine->nvidia_gpus.count);
}

static const char *runtime_path(const struct situation *at)
{
    const char *path = at->machine->software.runtime;
    return path ? path : "libhsa-runtime64.so";
}

/* ---- Memory ---- */

static int64_t gtt_bytes(const struct situation *at)
{
    return at->facts->gtt_bytes >= 0 ? at->facts->gtt_bytes : at->system->ttm_limit_bytes;
}

static enum answer halo_hides_vram(const struct situation *at)
{
    int64_t shown = at->gpu->memory_bytes >= 0 ? at->gpu->memory_bytes : gtt_bytes(at);
    return yes_if(chip_is(at, "gfx1151") && driver_before(at, RELEASE(6, 16, 9)) && shown >= 0 &&
                  at->facts->vram_bytes > shown + GIB);
}

/* The change was carried back to some older kernels, whose topology then shows the larger size. */
static enum answer apu_has_only_vram(const struct situation *at)
{
    int64_t vram = at->facts->vram_bytes >= 0 ? at->facts->vram_bytes : at->gpu->memory_bytes;
    return yes_if(is_consumer_apu(at->gpu) && driver_before(at, RELEASE(6, 10, 0)) && vram >= 0 &&
                  vram <= 2 * GIB && at->gpu->memory_bytes <= vram);
}

/* The driver takes the larger of VRAM and GTT. */
static enum answer apu_has_half(const struct situation *at)
{
    int64_t usable =
        MAX(at->facts->vram_bytes, gtt_bytes(at) >= 0 ? gtt_bytes(at) : at->gpu->memory_bytes);
    return yes_if(is_consumer_apu(at->gpu) && usable > 0 && apu_has_only_vram(at) == NO &&
                  at->system->memory_bytes > 12 * GIB && usable < at->system->memory_bytes / 5 * 3);
}

static const char *limit_option(const struct situation *at, int64_t bytes)
{
    const char *module = at->system->ttm_module;
    return region_print(&at->machine->region, "%s.pages_limit=%lld", module ? module : "ttm",
                        (long long)(bytes / (4 * KIB)));
}

/* It leaves the system an eighth, and at least 4 GiB. */
static const char *generous_limit(const struct situation *at)
{
    int64_t memory = at->system->memory_bytes;
    if (memory <= 8 * GIB)
        return "ttm.pages_limit=N, in pages of 4 KiB,";
    return limit_option(at, (memory - MAX(memory / 8, 4 * GIB)) / GIB * GIB);
}

static enum answer gtt_option_is_misspelt(const struct situation *at)
{
    return yes_if(kernel_option(at->system, "amdgpu.gtt_size"));
}

static const char *other_modules_limit(const struct situation *at)
{
    const struct system *system = at->system;
    const char *plain = kernel_option(system, "ttm.pages_limit"),
               *amds = kernel_option(system, "amdttm.pages_limit");
    if (same_text(system->ttm_module, "amdttm"))
        return amds ? NULL : plain;
    return system->ttm_module && !plain ? amds : NULL;
}

static enum answer limit_misses_module(const struct situation *at)
{
    return yes_if(other_modules_limit(at));
}

static const char *limit_for_module(const struct situation *at)
{
    return region_print(&at->machine->region, "%s.pages_limit=%s", at->system->ttm_module,
                        other_modules_limit(at));
}

static enum answer gtt_is_over_limit(const struct situation *at)
{
    int64_t limit = at->system->ttm_limit_bytes;
    return yes_if(is_consumer_apu(at->gpu) && limit > 0 && at->facts->gtt_bytes > limit + GIB &&
                  !other_modules_limit(at));
}

static const char *limit_for_gtt(const struct situation *at)
{
    return limit_option(at, at->facts->gtt_bytes);
}

static enum answer mi300a_is_limited(const struct situation *at)
{
    int64_t limit = at->system->ttm_limit_bytes;
    return yes_if(at->gpu->is_mi300a && limit > 0 && limit < at->system->memory_bytes / 5 * 4);
}

static const char *limit_for_all(const struct situation *at)
{
    return limit_option(at, at->system->memory_bytes);
}

/* ---- Several GPUs ---- */

/* Without the group's own word, a kernel may have been built to pass through. */
static enum answer iommu_translates(const struct situation *at)
{
    const struct system *system = at->system;
    if (at->facts->iommu)
        return starts_with(at->facts->iommu, "DMA") ? uses_collectives(at) : NO;
    return maybe_if(uses_collectives(at) != NO && system->has_options &&
                    !same_text(kernel_option(system, "iommu"), "pt") &&
                    !same_text(kernel_option(system, "iommu"), "off") &&
                    !same_text(kernel_option(system, "amd_iommu"), "off"));
}

/* Only the release that was tried is certain. */
static enum answer rccl_mistakes_rdna4(const struct situation *at)
{
    const struct machine *machine = at->machine;
    if (!chip_is(at, "gfx1201") || !rocm_from(machine, 7, 2) || !rocm_before(machine, 7, 3))
        return NO;
    return machine->version.patch == 1 ? uses_collectives(at)
                                       : maybe_if(uses_collectives(at) != NO);
}

static enum answer shared_memory_is_small(const struct situation *at)
{
    int64_t bytes = at->system->shared_memory_bytes;
    return bytes >= 0 && bytes <= 64 * MIB ? uses_collectives(at) : NO;
}

static enum answer ipc_is_legacy(const struct situation *at)
{
    return yes_if(family_is(at, "RDNA") && at->gpus_in_use > 1 &&
                  is_on(at, "HSA_ENABLE_IPC_MODE_LEGACY"));
}

static enum answer numa_balances(const struct situation *at)
{
    return yes_if(chip_is(at, "gfx942") && !at->gpu->is_mi300a && at->system->numa_balancing > 0);
}

/* ---- llama.cpp and ollama ---- */

#define UNIFIED_MEMORY "GGML_CUDA_ENABLE_UNIFIED_MEMORY"

static bool may_use_ggml(const struct situation *at)
{
    return uses_ggml(at) || at->machine->software.is_install;
}

static enum answer unified_memory_is_zero(const struct situation *at)
{
    const char *value = variable(at, UNIFIED_MEMORY);
    return yes_if(may_use_ggml(at) && value &&
                  (!*value || same_text(value, "0") || strcasecmp(value, "false") == 0 ||
                   strcasecmp(value, "off") == 0));
}

static enum answer unified_memory_corrupts(const struct situation *at)
{
    return yes_if(may_use_ggml(at) && chip_is(at, "gfx1151") && variable(at, UNIFIED_MEMORY) &&
                  unified_memory_is_zero(at) == NO);
}

/* amdgpu-dkms 6.14 came with ROCm 7.0. */
static enum answer ollama_outruns_driver(const struct situation *at)
{
    int64_t driver = at->system->packaged_driver;
    return yes_if(uses(at, OLLAMA) && rocm_from(at->machine, 7, 0) && driver > 0 &&
                  driver < RELEASE(6, 14, 0));
}

static enum answer ollama_drops_apu(const struct situation *at)
{
    return yes_if(uses(at, OLLAMA) && (software_has(at->machine, OLLAMA_SERVER) || at->in_log) &&
                  is_consumer_apu(at->gpu) && !same_text(at->gpu->effective_chip, "gfx1151") &&
                  !variable(at, "OLLAMA_IGPU_ENABLE"));
}

/* ---- PyTorch, vLLM and Ray ---- */

/* Wheels for ROCm end their versions in +rocm and more. A build from source ends in a hash. */
static const char *foreign_companions(const struct situation *at)
{
    static const char *const names[] = {"torchvision", "torchaudio"};
    const char *torch = package_version(at->machine, "torch");
    strings found = {0};
    for (int i = 0; i < COUNT_OF(names) && torch && strstr(torch, "+rocm"); i++) {
        const char *version = package_version(at->machine, names[i]);
        if (version && (!strchr(version, '+') || strstr(version, "+cu") || strstr(version, "+cpu")))
            APPEND(&at->machine->region, found, names[i]);
    }
    return strings_join(&at->machine->region, found, " ");
}

static enum answer companion_is_foreign(const struct situation *at)
{
    return yes_if(*foreign_companions(at));
}

static enum answer hipblaslt_is_forced(const struct situation *at)
{
    if (!is_on(at, "TORCH_BLAS_PREFER_HIPBLASLT") || !at->gpu->effective_chip)
        return NO;
    FOR_EACH (library, at->machine->software.libraries)
        if (same_text(library->tensile_owner, "hipblaslt"))
            return yes_if(
                !targets_serve(at->machine, library->targets, at->gpu, at->gpu->effective_chip));
    return maybe_if(at->in_log);
}

static enum answer attention_is_off(const struct situation *at)
{
    return yes_if(!is_on(at, "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL") &&
                  (at->in_log || (uses(at, PYTORCH) && family_is(at, "RDNA3.5") &&
                                  software_has(at->machine, "libaotriton"))));
}

static enum answer convolution_search_is_slow(const struct situation *at)
{
    return maybe_if(uses(at, PYTORCH) && software_has(at->machine, "libMIOpen") &&
                    (family_is(at, "RDNA3") || family_is(at, "RDNA4")) &&
                    !variable(at, "MIOPEN_FIND_MODE"));
}

/* Later releases of vLLM use only those of its kernels that the chip has. */
static enum answer aiter_is_on_radeon(const struct situation *at)
{
    return maybe_if(family_is(at, "RDNA") && is_on(at, "VLLM_ROCM_USE_AITER"));
}

static enum answer aiter_is_unused(const struct situation *at)
{
    return yes_if((chip_is(at, "gfx942") || chip_is(at, "gfx950")) &&
                  package_version(at->machine, "vllm") && !variable(at, "VLLM_ROCM_USE_AITER"));
}

static enum answer lists_differ(const struct situation *at)
{
    const char *hip = variable(at, "HIP_VISIBLE_DEVICES"),
               *cuda = variable(at, "CUDA_VISIBLE_DEVICES");
    return yes_if((package_version(at->machine, "vllm") || at->in_log) && hip && *hip && cuda &&
                  *cuda && !same_text(hip, cuda));
}

/* Later releases accept ROCr's list beside HIP's. */
static enum answer ray_meets_rocr_list(const struct situation *at)
{
    if (!variable(at, "ROCR_VISIBLE_DEVICES") ||
        (release_of(package_version(at->machine, "ray")) < RELEASE(2, 45, 0) && !at->in_log))
        return NO;
    return variable(at, "HIP_VISIBLE_DEVICES") ? UNKNOWN : YES;
}

/* The GPUs in use, as HIP numbers them once ROCr's list is gone. */
static const char *numbers_in_use(const struct situation *at)
{
    struct region *region = &at->machine->region;
    strings numbers = {0};
    for (int index = 0; index < at->machine->gpus.count; index++)
        FOR_EACH (gpu, at->machine->gpus)
            if (gpu->index == index)
                APPEND(region, numbers, region_print(region, "%d", gpu->rocr_number));
    return strings_join(region, numbers, ",");
}

/* ---- The rows, in the order in which a program meets them ---- */

#define ROCM_ISSUE "ROCm/legacy-rocm-build issue "
#define BOOT_WITH(option) "Add " option " to the kernel's command line, and restart."

const struct mix mixes[] = {
    {SEVERITY_ERROR, "gpu-resume-failed", "A GPU whose power state is \"error\"",
     "it did not wake from its idle sleep, and stays unusable until a restart.",
     BOOT_WITH("amdgpu.runpm=0"), ROCM_ISSUE "6101; ROCm/amdgpu issue 183", failed_to_resume},
    {SEVERITY_ERROR, "polaris-dropped", "A gfx8 card, such as the RX 580, with ROCm 7 or later",
     "the runtime rejects the card, so rocminfo fails and no device is found.",
     "Go back to ROCm 6.4, or use a program's Vulkan backend, as llama.cpp and ollama have.",
     "ROCm/clr issue 269", polaris_is_dropped},
    {SEVERITY_ERROR, "wsl-runtime-native", "WSL, with a copy of ROCr that is for native Linux",
     "no GPU is found, though rocminfo, which loads another copy, may list one.",
     "Remove {}, so that the runtime of AMD's install for WSL is loaded in its place.",
     "ROCm/hip issue 3710", runtime_lacks_wsl, runtime_path},
    {SEVERITY_ERROR, "strix-halo-firmware", "gfx1151 with MES firmware 0x83",
     "the first kernel faults or hangs the GPU.",
     "Install a linux-firmware with MES 0x80 or a later fix: any but 20251125. Remove a leftover "
     "amdgpu-dkms-firmware too. Then rebuild the initramfs, and restart.",
     ROCM_ISSUE "5724 and issue 5991", halo_has_bad_firmware},
    {SEVERITY_WARNING, "strix-halo-old-rocm", "gfx1151 with ROCm before 7.2, or 7.9 or 7.10",
     "the runtime miscounts the chip's registers, and programs crash, some at their first "
     "allocation.",
     "Move to ROCm 7.2 or later (of the previews, 7.11), on a kernel that exports cwsr_size. A "
     "program that brings its own ROCm, as PyTorch and ollama do, needs a newer build.",
     "ROCm/TheRock issue 2991", halo_has_old_rocm},
    {SEVERITY_WARNING, "strix-halo-old-kernel",
     "gfx1151 on a kernel that does not export cwsr_size",
     "too little room is kept for the registers of a paused wave, and programs crash or hang.",
     "Move to Linux 6.18.4 or later, or Ubuntu's OEM kernel 1018 or later, with ROCm 7.2 or later.",
     "ROCm/TheRock issue 2991, and its docs/faq.md", halo_has_old_kernel},
    {SEVERITY_WARNING, "strix-halo-cwsr-hang",
     "gfx1151 before Linux 6.18, with wave saving (CWSR) on",
     "the scheduler stops answering under load, and the GPU is reset.",
     "Move to Linux 6.18.4 or later. Until then, add amdgpu.cwsr_enable=0 to the kernel's command "
     "line.",
     ROCM_ISSUE "5590 and issue 5991", halo_hangs_in_cwsr},
    {SEVERITY_WARNING, "phoenix-cwsr-hang", "gfx1103 with wave saving (CWSR) on",
     "on some machines the scheduler stops answering now and then, and the GPU is reset.",
     BOOT_WITH("amdgpu.cwsr_enable=0"), ROCM_ISSUE "6386 and issue 6658", phoenix_hangs_in_cwsr},
    {SEVERITY_WARNING, "pcie-atomics-missing", "A card whose link to the CPU has no PCIe atomics",
     "kernels that can call the host, as RCCL's and some of PyTorch's can, fail with \"the "
     "operation "
     "cannot be performed in the present state\".",
     "Move the card to a slot that is wired to the CPU, and not to the chipset. In a virtual "
     "machine, "
     "pass the GPU through as a single function, as in 0000:0b:00.0, with QEMU 8.1 or later.",
     ROCM_ISSUE "6520 and issue 2429", lacks_atomics},
    {SEVERITY_WARNING, "rdna4-idle-load", "RDNA4 with MES firmware before 0x8b",
     "a program that holds several queues keeps the idle card at 100% and full clocks.",
     "Until the firmware is newer, use one hardware queue:\n$ export GPU_MAX_HW_QUEUES=1",
     ROCM_ISSUE "5706 and issue 6298", rdna4_never_idles},
    {SEVERITY_WARNING, "rdna4-wake-lockup", "Several gfx1201 cards that sleep when idle",
     "the system can lock up when one wakes, as when a monitor polls it.",
     "$ echo on | sudo tee /sys/class/drm/card*/device/power/control", "ROCm/amdgpu issue 221",
     may_lock_on_waking},

    {SEVERITY_WARNING, "strix-halo-vram-hidden",
     "gfx1151 before Linux 6.16.9, with more VRAM than ROCm is shown",
     "allocations fail at about 15.5 GB, whatever the BIOS sets aside.",
     "Move to Linux 6.18.4 or later.", ROCM_ISSUE "5444", halo_hides_vram},
    {SEVERITY_WARNING, "apu-vram-only", "An APU with at most 2 GiB of VRAM, before Linux 6.10",
     "ROCm can use only what the BIOS sets aside, and runs out of memory.",
     "Move to Linux 6.10 or later, which lends the GPU the system's memory, or raise the UMA size "
     "in the BIOS.",
     ROCM_ISSUE "2014; ollama/ollama issue 5471", apu_has_only_vram},
    {SEVERITY_WARNING, "gtt-option-misspelt", "amdgpu.gtt_size on the kernel's command line",
     "there is no such option, so the GPU still gets half of the memory.",
     "Put {} in its place, and restart.", ROCM_ISSUE "5595", gtt_option_is_misspelt,
     generous_limit},
    {SEVERITY_WARNING, "ttm-option-unused",
     "pages_limit given to ttm where the driver uses amdttm, or the reverse",
     "the limit on the GPU's share of the memory stays as it was.", BOOT_WITH("{}"),
     "ROCm's guide to optimizing MI300A systems", limit_misses_module, limit_for_module},
    {SEVERITY_WARNING, "gtt-over-ttm-limit", "An APU whose GTT is larger than TTM's pages_limit",
     "amdgpu.gttsize is deprecated, and does not raise that limit, so the memory shown may not be "
     "usable.",
     BOOT_WITH("{}"), "the driver's message in " ROCM_ISSUE "5595", gtt_is_over_limit,
     limit_for_gtt},
    {SEVERITY_NOTE, "apu-memory-limit",
     "An APU that may use about half of the memory, as by default",
     "a larger model runs out of memory while the rest is free.", BOOT_WITH("{}"),
     "ROCm/TheRock docs/faq.md; " ROCM_ISSUE "5595", apu_has_half, generous_limit},
    {SEVERITY_NOTE, "mi300a-memory-limit", "MI300A with the default pages_limit",
     "hipMalloc can take only a part of each APU's 128 GiB.", BOOT_WITH("{}"),
     "ROCm's guide to optimizing MI300A systems", mi300a_is_limited, limit_for_all},

    {SEVERITY_WARNING, "iommu-translating",
     "RCCL on several cards, with an IOMMU that is not in passthrough mode",
     "the first collective can hang.", BOOT_WITH("iommu=pt"),
     "ROCm/rccl issue 1129; ROCm/rocm-systems pull request 7916", iommu_translates},
    {SEVERITY_WARNING, "rdna4-rccl-deadlock",
     "The RCCL of ROCm 7.2.1, and perhaps any 7.2, on several gfx1201 cards",
     "an all-reduce never ends, and the cards spin at 100%.",
     "Use the RCCL of ROCm 7.1.1, or a ROCm after 7.2.", "vllm-project/vllm issue 40980",
     rccl_mistakes_rdna4},
    {SEVERITY_WARNING, "shared-memory-small",
     "RCCL on several cards, with a container's default /dev/shm of 64 MiB",
     "it cannot make its shared memory segments, and fails as it starts.",
     "Start the container with --ipc=host, or with --shm-size=8g.",
     "vllm-project/vllm issue 1710; ggml-org/llama.cpp issue 23523", shared_memory_is_small},
    {SEVERITY_WARNING, "ipc-legacy-mode",
     "HSA_ENABLE_IPC_MODE_LEGACY=1, as in vLLM's images, on several Radeons",
     "hipIpcGetMemHandle fails with \"invalid argument\", and RCCL with it.",
     "$ export HSA_ENABLE_IPC_MODE_LEGACY=0", "ROCm/rocm-systems issue 2209", ipc_is_legacy},
    {SEVERITY_NOTE, "numa-balancing", "MI300X with automatic NUMA balancing on",
     "the kernel moves pages under the GPU, which can slow a program.",
     "$ sudo sysctl kernel.numa_balancing=0", "ROCm's guide to optimizing MI300X systems",
     numa_balances},

    {SEVERITY_WARNING, "ggml-unified-memory", UNIFIED_MEMORY " on gfx1151",
     "some models give garbage, with no error.", "$ unset " UNIFIED_MEMORY,
     "ggml-org/llama.cpp issue 26148 and issue 27797", unified_memory_corrupts},
    {SEVERITY_WARNING, "ggml-unified-memory-zero", UNIFIED_MEMORY " set to 0",
     "ggml asks only whether it is set, so managed memory is on, which is slower.",
     "$ unset " UNIFIED_MEMORY, "unslothai/unsloth issue 8651", unified_memory_is_zero},
    {SEVERITY_WARNING, "ollama-old-driver", "ollama with its ROCm 7, on the amdgpu-dkms of ROCm 6",
     "its search for GPUs times out, and it runs on the CPU.",
     "Install ROCm 7's driver with amdgpu-install, and restart.",
     "ollama/ollama docs/troubleshooting.mdx", ollama_outruns_driver},
    {SEVERITY_WARNING, "ollama-skips-apu", "ollama since May 2026, on any APU but gfx1151",
     "it drops the integrated GPU, and runs on the CPU.", "$ export OLLAMA_IGPU_ENABLE=1",
     "ollama/ollama discover/runner.go", ollama_drops_apu},

    {SEVERITY_WARNING, "torch-companion-foreign",
     "PyTorch for ROCm, with a torchvision or torchaudio that is not",
     "importing it fails, as with \"operator torchvision::nms does not exist\".",
     "Install {} again, from the index that torch came from, with --force-reinstall --no-deps.",
     "utensils/comfyui-nix issue 46; " ROCM_ISSUE "4866", companion_is_foreign, foreign_companions},
    {SEVERITY_WARNING, "torch-hipblaslt-forced",
     "TORCH_BLAS_PREFER_HIPBLASLT=1 on a chip that hipBLASLt lacks",
     "matrix products warn of an unsupported architecture, and in some releases fail.",
     "$ export TORCH_BLAS_PREFER_HIPBLASLT=0", "pytorch/pytorch issue 138067", hipblaslt_is_forced},
    {SEVERITY_NOTE, "torch-attention-off",
     "PyTorch on a chip whose fused attention it calls experimental, such as gfx1151",
     "attention takes the plain path, which is slower and needs more memory.",
     "$ export TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL=1", "sdp_utils.cpp in PyTorch",
     attention_is_off},
    {SEVERITY_NOTE, "miopen-slow-search", "PyTorch on RDNA3 or RDNA4, with MIOpen's default search",
     "the first convolution of each size, as in a VAE, can take minutes or time the driver out.",
     "$ export MIOPEN_FIND_MODE=FAST", ROCM_ISSUE "4729; ROCm/TheRock issue 2591",
     convolution_search_is_slow},
    {SEVERITY_WARNING, "vllm-aiter-on-radeon", "VLLM_ROCM_USE_AITER=1 on a Radeon",
     "AITER lacks most kernels for these chips, and some releases of vLLM fail as they start.",
     "$ export VLLM_ROCM_USE_AITER=0",
     "ROCm/aiter issue 3294 and issue 4492; _aiter_ops.py in vLLM", aiter_is_on_radeon},
    {SEVERITY_NOTE, "vllm-aiter-off", "vLLM on MI300 or MI350, without VLLM_ROCM_USE_AITER",
     "it takes kernels that are reported to be much slower for mixtures of experts.",
     "$ export VLLM_ROCM_USE_AITER=1", "vllm-project/vllm issue 56945", aiter_is_unused},
    {SEVERITY_WARNING, "vllm-lists-differ",
     "vLLM, with HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES set differently",
     "it refuses to start, saying that they are inconsistent.", "$ unset CUDA_VISIBLE_DEVICES",
     "_sync_hip_cuda_env_vars in vLLM", lists_differ},
    {SEVERITY_WARNING, "ray-rocr-list", "Ray 2.45 or later, with ROCR_VISIBLE_DEVICES set",
     "importing Ray fails, asking for HIP_VISIBLE_DEVICES instead.",
     "$ unset ROCR_VISIBLE_DEVICES CUDA_VISIBLE_DEVICES\n$ export HIP_VISIBLE_DEVICES={}",
     "ray-project/ray issue 53737", ray_meets_rocr_list, numbers_in_use},
};

const int mix_count = COUNT_OF(mixes);
