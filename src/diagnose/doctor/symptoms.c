/* The messages that people see, and the findings that can explain each. docs/findings.md has the
 * commonest. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "diagnose/doctor/checks.h"
#include "diagnose/typed_text.h"

#define NO_CODE "kernels-missing integrated-gpu xnack-mismatch override-stale override-unsafe"
#define HANGS                                                                             \
    "strix-halo-firmware strix-halo-old-rocm strix-halo-old-kernel strix-halo-cwsr-hang " \
    "phoenix-cwsr-hang"
#define NO_ACCESS "permission-denied kfd-missing render-node-missing driver-missing"
#define WRONG_BUILD "wrong-vendor cpu-only-build"

/* A message is any one of the texts between the bars. */
static const struct symptom {
    const char *messages, *causes;
} symptoms[] = {
    {"TensileLibrary.dat|rocBLAS error: Cannot read|Could not initialize Tensile|"
     "No paths matched|amdgpu is not supported|no rocblas support for gfx target",
     "tensile-kernels-missing tensile-folder-empty service-lacks-variable"},
    {"rocblaslt error|hipBLASLt on an unsupported|hipBLASLt on a unsupported",
     "torch-hipblaslt-forced optional-kernels-missing tensile-folder-empty"},
    {"hipErrorNoBinaryForGpu|Unable to find code object|No compatible code objects|invalid device "
     "function|hipErrorInvalidDeviceFunction|device kernel image is "
     "invalid|hipErrorInvalidImage|shared object initialization failed",
     NO_CODE},
    {"no kernel image is available", "cuda-kernels-missing " NO_CODE},
    {"HSA_STATUS_ERROR_INVALID_ISA|HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION",
     "override-unsafe override-risky"},
    {"Memory access fault by GPU|Page not present|page fault (src_id|hub] page fault|retry page "
     "fault|"
     "illegal memory access|HSA_STATUS_ERROR_MEMORY",
     HANGS " override-unsafe override-risky xnack-refused ggml-unified-memory"},
    {"MES failed to respond|GPU Hang|GPU reset|failed to remove hardware queue",
     HANGS " override-unsafe override-risky"},
    {"Segmentation fault|segfault|SIGSEGV",
     "strix-halo-old-rocm strix-halo-old-kernel override-unsafe kernels-missing integrated-gpu "
     "runtimes-mixed mpi-gpu-support-off"},
    {"HSA_STATUS_ERROR_OUT_OF_RESOURCES|Unable to open /dev/kfd|/dev/kfd: permission denied",
     NO_ACCESS},
    {"hipErrorNoDevice|No HIP GPUs are available|no ROCm-capable device|No devices found|no "
     "compatible GPUs were discovered|no usable GPU found|Torch is not able to use GPU",
     NO_ACCESS
     " " WRONG_BUILD " no-visible-gpu override-no-such-chip override-malformed polaris-dropped "
     "wsl-runtime-native wsl-library-missing wsl-detection-off gpu-resume-failed library-missing"},
    {"invalid device ordinal", "visible-list-cut no-visible-gpu gpus-withheld"},
    {"HSA_OVERRIDE_GFX_VERSION is invalid|is invalid: HSA_OVERRIDE", "override-malformed"},
    {"ROCk module is NOT loaded", "driver-missing wsl-runtime-native wsl"},
    {"Found no NVIDIA driver|Torch not compiled with CUDA|compiled without GPU support|CUDA driver "
     "version is insufficient|Falling back to cpu|libcuda.so.1: cannot open",
     WRONG_BUILD " cuda-unusable"},
    {"cannot open shared object file|wrong ELF class", "library-missing"},
    {"cannot enable executable stack", "executable-stack"},
    {"not found (required by|undefined symbol",
     "library-too-old runtimes-mixed torch-companion-foreign"},
    {"invalid ELF header|file too short", "library-damaged file-unreadable"},
    {"failed to map segment", "mounted-noexec"},
    {"cannot be preloaded", "preload-ignored"},
    {"cannot be performed in the present state|hipErrorIllegalState|atomics not enabled|hostcall "
     "not "
     "supported|PCIE atomic ops is not supported",
     "pcie-atomics-missing"},
    {"out of memory|hipErrorOutOfMemory|unable to allocate ROCm",
     "strix-halo-vram-hidden apu-vram-only gtt-option-misspelt ttm-option-unused "
     "gtt-over-ttm-limit "
     "apu-memory-limit mi300a-memory-limit integrated-gpu"},
    {"unknown parameter 'gtt_size'", "gtt-option-misspelt"},
    {"resume of IP block|amdgpu_device_ip_resume failed|BUG: soft lockup",
     "gpu-resume-failed rdna4-wake-lockup"},
    {"Missing \"iommu=pt\"|logged [IO_PAGE_FAULT", "iommu-translating"},
    {"creating shared memory segment|ncclShmOpen", "shared-memory-small"},
    {"No available shared memory broadcast block|collective operation timeout",
     "rdna4-rccl-deadlock iommu-translating"},
    {"hipIpcGetMemHandle", "ipc-legacy-mode"},
    {"NUMA auto balancing", "numa-balancing"},
    {"failure during GPU discovery",
     "ollama-old-driver strix-halo-old-rocm tensile-kernels-missing kernels-missing "
     "override-unsafe permission-denied"},
    {"dropping integrated GPU", "ollama-skips-apu"},
    {"torchvision::nms does not exist", "torch-companion-foreign"},
    {"GPU is still experimental", "torch-attention-off"},
    {"Unknown GPU architecture|is invalid or not supported", "vllm-aiter-on-radeon"},
    {"Inconsistent GPU visibility", "vllm-lists-differ"},
    {"instead of ROCR_VISIBLE_DEVICES", "ray-rocr-list"},
    {"HSA_NO_SCRATCH_RECLAIM=1 must be set", "rccl-scratch"},
    {"Signal event wasn't created", "signal-pool-profiling signal-pool-over-limit"},
    {"GTL library is not linked", "mpi-transport-missing"},
};

/* A paste may be coloured, quoted, boxed, escaped, and broken into lines in the middle of a word,
 * so only its letters and digits are compared. */
static void flatten(char *text)
{
    char *out = text;
    strip_colours(text);
    for (const char *at = text; *at; at++)
        if (isalnum((unsigned char)*at))
            *out++ = (char)tolower((unsigned char)*at);
    *out = '\0';
}

pumice_status read_log(struct diagnosis *diagnosis, const char *path)
{
    enum { LARGEST_LOG_MIB = 256 };
    struct region *region = &diagnosis->machine->region;
    char *text;
    TRY(typed_text_read(region, path, "log", LARGEST_LOG_MIB, true, &text));
    flatten(text);
    for (const struct symptom *row = symptoms; row < symptoms + COUNT_OF(symptoms); row++) {
        strings messages = strings_split(region, row->messages, '|');
        FOR_EACH (message, messages) {
            char sought[64];
            snprintf(sought, sizeof sought, "%s", *message);
            flatten(sought);
            if (!strstr(text, sought))
                continue;
            APPEND(region, diagnosis->clues,
                   ((struct clue){*message, strings_split(region, row->causes, ' ')}));
            break;
        }
    }
    return region_status(region);
}

bool log_points_to(const struct diagnosis *diagnosis, const char *id)
{
    FOR_EACH (clue, diagnosis->clues)
        if (strings_have(clue->causes, id))
            return true;
    return false;
}

/* A message with few possible causes says more of each. */
static bool weigh(struct diagnosis *diagnosis, const struct clue *clue)
{
    bool explained = false;
    FOR_EACH (finding, diagnosis->findings)
        if (strings_have(clue->causes, finding->id)) {
            APPEND(&diagnosis->machine->region, finding->explains, clue->message);
            finding->weight += 1.0 / clue->causes.count;
            explained = true;
        }
    return explained;
}

void check_log(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    strings unexplained = {0};
    FOR_EACH (clue, diagnosis->clues)
        if (!weigh(diagnosis, clue))
            APPEND(&machine->region, unexplained,
                   region_print(&machine->region, "\"%s\" can come of %s", clue->message,
                                strings_join(&machine->region, clue->causes, ", ")));
    if (unexplained.count < diagnosis->clues.count)
        return;
    report(diagnosis, SEVERITY_NOTE, "log-unexplained", "%s",
           unexplained.count ? "Nothing that was found here explains the log."
                             : "The log has no message that Pumice knows.");
    FOR_EACH (line, unexplained)
        evidence(diagnosis, "%s", *line);
    advice(diagnosis,
           "Name the program that wrote it, and run this with the same user and variables:");
    command(diagnosis, "#   pumice doctor --error FILE PROGRAM");
}
