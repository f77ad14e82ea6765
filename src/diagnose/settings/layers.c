#include "diagnose/settings/layers.h"

#include <stdlib.h>
#include <string.h>

#include "base/targets.h"
#include "base/util.h"
#include "diagnose/machine/overrides.h"

#define PRELOAD_VARIABLE "LD_PRELOAD"
#define CHIPS_VARIABLE "PUMICE_ROCBLAS"

const char *const layer_use_names[] = {"auto", "always", "never", NULL};

/* A folder with no index at all says nothing of the chip, and has a finding of its own. */
bool layer_replaces(const struct library *library, const char *chip)
{
    return same_text(library->tensile_owner, "rocblas") && library->targets.count && chip &&
           target_find(chip);
}

/* The chips as HIP will name them, which is after any override. Where only a guess kept an
 * override from being set, that would be the better cure. */
static strings chips_in_need(struct machine *machine, const struct plan *plan)
{
    strings chips = {0};
    FOR_EACH (gpu, machine->gpus)
        FOR_EACH (library, machine->software.libraries)
            if (gpu->selected && gpu->verdict < OVERRIDE_UNSAFE &&
                !(plan->is_guess && safe_stand_in(machine, gpu)) &&
                layer_replaces(library, gpu->effective_chip) &&
                !targets_serve(machine, library->targets, gpu, gpu->effective_chip))
                strings_add(&machine->region, &chips, gpu->effective_chip);
    return chips;
}

/* What the program would get so far, from the plan or from the user, or NULL. */
static const char *planned_value(const struct plan *plan, const char *variable)
{
    FOR_EACH (decision, plan->decisions)
        if (decision->kind == DECISION_SET && same_text(decision->variable, variable))
            return decision->value;
    return getenv(variable);
}

static void put(struct region *region, struct plan *plan, struct decision new)
{
    FOR_EACH (decision, plan->decisions)
        if (decision->kind == new.kind && same_text(decision->variable, new.variable)) {
            *decision = new;
            return;
        }
    APPEND(region, plan->decisions, new);
}

static void put_unless_set(struct region *region, struct plan *plan, struct decision new)
{
    const char *theirs = planned_value(plan, new.variable);
    if (!theirs)
        put(region, plan, new);
    else if (getenv(new.variable))
        put(region, plan,
            (struct decision){DECISION_KEPT, new.variable, theirs, "it is set already"});
}

static const char *obstacle(struct region *region, const char *path)
{
    if (!path_exists(path))
        return region_print(region, "%s is missing", path);
    if (strpbrk(path, " :"))
        return region_print(region, "it cannot hold the space or colon in %s", path);
    return NULL;
}

/* The user's libraries stay in front, where a sanitizer's must be. */
static bool preload(struct region *region, struct plan *plan, const char *path, const char *reason)
{
    const char *list = planned_value(plan, PRELOAD_VARIABLE), *why_not = obstacle(region, path);
    if (list && strstr(list, path_name(path)))
        return true;
    if (why_not) {
        put(region, plan, (struct decision){DECISION_LEFT_OUT, PRELOAD_VARIABLE, path, why_not});
        return false;
    }
    list = list && *list ? region_print(region, "%s:%s", list, path) : path;
    put(region, plan, (struct decision){DECISION_SET, PRELOAD_VARIABLE, list, reason});
    return true;
}

/* No layer serves hipBLASLt, so PyTorch is asked to call rocBLAS. It reads the first variable in
 * ATen/Context.h, and the second in ATen/native/cuda/Blas.cpp. NVIDIA's GPUs are better without. */
static void steer_pytorch(struct machine *machine, struct plan *plan)
{
    static const struct decision steps[] = {
        {DECISION_SET, "TORCH_BLAS_PREFER_HIPBLASLT", "0",
         "PyTorch is to call rocBLAS, not hipBLASLt. Some releases, 2.11 among them, ignore this "
         "on "
         "MI200 and later and on RDNA4: there call "
         "torch.backends.cuda.preferred_blas_library(\"hipblas\")"},
        {DECISION_SET, "DISABLE_ADDMM_CUDA_LT", "1",
         "PyTorch's products with a bias are to go to rocBLAS too"},
    };
    bool has_gpu = false;
    FOR_EACH (gpu, machine->gpus)
        has_gpu |= gpu->selected;
    for (int i = 0; i < COUNT_OF(steps) && has_gpu; i++)
        put_unless_set(&machine->region, plan, steps[i]);
}

void plan_layers(struct machine *machine, enum layer_use use, const char *folder, struct plan *plan)
{
    struct region *region = &machine->region;
    strings chips = chips_in_need(machine, plan);
    if (use == LAYERS_NEVER || (use == LAYERS_AUTO && !chips.count))
        return;
    const char *reason = region_print(
        region, "rocBLAS has no kernels for %s, so Pumice does its matrix products there",
        strings_join(region, chips, ", "));
    if (use == LAYERS_ALWAYS) {
        reason = "Pumice does rocBLAS's and cuBLAS's matrix products, as you asked";
        strings_add(region, &chips, "all");
        preload(region, plan, path_join(region, folder, "libpumice_cublas.so"), reason);
    }
    if (!preload(region, plan, path_join(region, folder, "libpumice_rocblas.so"), reason))
        return;
    put_unless_set(region, plan,
                   (struct decision){DECISION_SET, CHIPS_VARIABLE, strings_join(region, chips, ","),
                                     "the GPUs that Pumice serves"});
    if (use == LAYERS_ALWAYS)
        steer_pytorch(machine, plan);
}
