/* Whether the software was built for this machine's kind of GPU at all. */
#include "base/util.h"
#include "diagnose/doctor/checks.h"

/* A general build of PyTorch often lacks APUs and RDNA1, and would only lead to the next finding.
 */
static const char *chip_needing_own_build(const struct machine *machine)
{
    const char *chip = NULL;
    FOR_EACH (gpu, machine->gpus) {
        if (gpu->selected && !is_consumer_apu(gpu) && !chip_is_family(gpu->chip, "RDNA1"))
            return NULL;
        if (gpu->selected && (!chip || !is_consumer_apu(gpu)))
            chip = gpu->chip;
    }
    return chip;
}

static void advise_on_build(struct diagnosis *diagnosis, const char *name, bool amd)
{
    static const struct {
        const char *name, *advice;
    } builds[] = {
        {PYTORCH, "Install its build for ROCm, with the command that pytorch.org gives. A plain "
                  "`pip install torch` gives the one for CUDA."},
        {"JAX",
         "Install JAX's plug-in for ROCm: the packages jax-rocm7-plugin and jax-rocm7-pjrt."},
        {LLAMA_CPP, "Take a build with the HIP or the Vulkan backend, or make one with "
                    "-DGGML_HIP=ON or -DGGML_VULKAN=ON."},
        {OLLAMA, OLLAMAS_ROCM},
    };
    const char *chip = same_text(name, PYTORCH) ? chip_needing_own_build(diagnosis->machine) : NULL;
    if (amd && chip && offer_amds_pytorch(diagnosis, chip, ""))
        next_cure(diagnosis);
    for (int i = 0; i < COUNT_OF(builds); i++)
        if (amd && same_text(name, builds[i].name)) {
            advice(diagnosis, "%s", builds[i].advice);
            return;
        }
    advice(diagnosis, "Install its build for %s.", amd ? "ROCm" : "CUDA");
}

/* An environment may hold a second framework only for what it does on the CPU. */
static void report_unreachable(struct diagnosis *diagnosis, const struct framework *framework,
                               bool amd, bool another_reaches)
{
    const char *vendor = amd ? "AMD" : "NVIDIA";
    bool fails = same_text(framework->name, PYTORCH) && !another_reaches;
    if (framework->backends)
        report(diagnosis, fails ? SEVERITY_ERROR : SEVERITY_WARNING, "wrong-vendor",
               "The GPU here is %s's, and %s in %s is built for %s, so it will not use the GPU.",
               vendor, framework->name, framework->path, amd ? "CUDA" : "ROCm");
    else
        report(diagnosis,
               another_reaches ? SEVERITY_NOTE
               : fails && amd  ? SEVERITY_ERROR
                               : SEVERITY_WARNING,
               "cpu-only-build", "%s in %s is built for the CPU only, so it will not use %s's GPU.",
               framework->name, framework->path, vendor);
    advise_on_build(diagnosis, framework->name, amd);
}

static void check_frameworks(struct diagnosis *diagnosis, bool amd, bool nvidia)
{
    struct machine *machine = diagnosis->machine;
    unsigned native = (amd ? BACKEND_ROCM : 0) | (nvidia ? BACKEND_CUDA : 0);
    bool any_reaches = amd && !machine->software.is_install;
    FOR_EACH (framework, machine->software.frameworks)
        any_reaches |= (framework->backends & (native | BACKEND_VULKAN)) != 0;
    FOR_EACH (framework, machine->software.frameworks) {
        if (framework->backends & native)
            continue;
        if (framework->backends & BACKEND_VULKAN)
            report(diagnosis, SEVERITY_NOTE, "vulkan-not-checked",
                   "%s in %s reaches the GPU through Vulkan, which was not checked.",
                   framework->name, framework->path);
        else
            report_unreachable(diagnosis, framework, amd && !nvidia, any_reaches);
    }
}

void check_builds(struct diagnosis *diagnosis)
{
    struct machine *machine = diagnosis->machine;
    const struct software *software = &machine->software;
    bool amd = machine->gpus.count, nvidia = machine->nvidia_gpus.count || machine->cuda_problem;
    if (!software->place || (!amd && !nvidia))
        return;
    if (software->frameworks.count) {
        check_frameworks(diagnosis, amd, nvidia);
    } else if (amd != nvidia && (amd ? software_shuns_rocm(machine)
                                     : !software->is_install && !software->has_nvidia_code)) {
        /* It may have a second backend, which it opens at run time. */
        report(diagnosis, SEVERITY_WARNING, "wrong-vendor",
               "The GPU here is %s's, and the libraries of %s are for %s.", amd ? "AMD" : "NVIDIA",
               software->place, amd ? "CUDA" : "ROCm");
        advise_on_build(diagnosis, NULL, amd);
    }
}
