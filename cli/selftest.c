#include <stdio.h>
#include <sys/utsname.h>

#include "cli/command.h"
#include "conformance/conformance.h"
#include "runtime/device.h"

static void print_result(const struct conformance_result *result, void *context)
{
    (void)context;
    printf("%-8s %-16s ", result->operation, result->kernel);
    if (result->outcome.status == PUMICE_OK)
        printf("ok, %d cases\n", result->passed);
    else
        printf("FAILED after %d cases: %s\n", result->passed, result->outcome.message);
    fflush(stdout);
}

static void print_setting(const pumice_device *device)
{
    const struct chip *chip = device->chip;
    struct utsname system;
    uname(&system);
    printf("Pumice   %s\n", pumice_version());
    printf("System   %s %s %s\n", system.sysname, system.release, system.machine);
    printf("Device   %s, %s\n", device->name, chip->product);
    printf("Target   %s, %d compute units, waves of %d\n", chip->target, chip->compute_units,
           chip->wave_size);
    if (device_is_gpu(device))
        printf("Driver   %d\n", chip->driver_version);
    if (device_runs_kernels(device))
        printf("Kernels  %s\n", device->code ? device->code->name : "none");
    putchar('\n');
    fflush(stdout); /* a driver may abort the process, and the report is then the more wanted */
}

static pumice_status run(int argc, char **argv)
{
    const char *name = NULL, *cases = NULL, *size = NULL, *seed = NULL, *kernel = NULL;
    const struct flag flags[] = {
        DEVICE_FLAG(&name),
        {"cases", 0, "N", "random cases for each kernel (default: 40)", .text = &cases},
        {"size", 0, "N", "the longest side of a matrix (default: 200)", .text = &size},
        {"seed", 0, "N", "the first case's seed (default: 1)", .text = &seed},
        {"kernel", 0, "NAME", "check only this kernel", .text = &kernel},
        {0},
    };
    parse_arguments(&selftest_command, flags, argc, argv, 0, 0);
    struct conformance_options options = {(int)integer_value("--cases", cases, 1, 1000000, 40),
                                          (int)integer_value("--size", size, 8, 8192, 200),
                                          (uint64_t)integer_value("--seed", seed, 0, INT64_MAX, 1),
                                          kernel};
    pumice_device *device;
    TRY(pumice_device_open(name, &device));
    print_setting(device);
    TRY(conformance_run(device, options, print_result, NULL));
    puts("\nAll passed.");
    return PUMICE_OK;
}

const struct command selftest_command = {
    "selftest",
    "check every kernel on a device",
    "[--device NAME] [OPTIONS]",
    "Runs each of the device's kernels on fixed and random problems, and compares the results "
    "with\n"
    "float64. The report is made to be pasted into a bug.",
    run,
};
