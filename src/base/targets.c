#include "base/targets.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

#if defined(__x86_64__)
#define CPU_TARGET "cpu-x86_64"
#elif defined(__aarch64__)
#define CPU_TARGET "cpu-aarch64"
#else
#error "Pumice runs on x86-64 and AArch64"
#endif

enum {
    CDNA1 = FEATURE_DOT | FEATURE_MFMA,
    CDNA2 = CDNA1 | FEATURE_MFMA_F64,
    MI200 = CDNA2 | FEATURE_FLUSHES_F16 | FEATURE_FLUSHES_BF16,
    RDNA3 = FEATURE_DOT | FEATURE_WMMA | FEATURE_FLUSHES_BF16,
    RDNA4 = FEATURE_DOT | FEATURE_WMMA,
    X = TRAIT_XNACK,
    XS = TRAIT_XNACK | TRAIT_SRAMECC,
    APU = TRAIT_INTEGRATED,
    AMPERE = FEATURE_MMA | FEATURE_MMA_80,
    HOPPER = AMPERE | FEATURE_MMA_90 | FEATURE_WGMMA | FEATURE_TMA | FEATURE_PDL | FEATURE_PTX_80,
};

/* clang-format off */
const struct target targets[] = {
    {CPU_TARGET, VENDOR_CPU, 32, "CPU", NULL, AMPERE, "any"},

    /* PTX, which the driver compiles for any later card too. Only sm_90a is tied to one. */
    {"sm_75",  VENDOR_NVIDIA, 32, "Turing", NULL, FEATURE_MMA, "T4, RTX 20"},
    {"sm_80",  VENDOR_NVIDIA, 32, "Ampere", NULL, AMPERE,      "A100, RTX 30, and later"},
    {"sm_90a", VENDOR_NVIDIA, 32, "Hopper", NULL, HOPPER,      "H100, H200"},

    {"gfx900",  VENDOR_AMD, 64, "GCN5",    "gfx9-generic",    0,           "Vega 56 and 64, MI25",     {0x2c, X}},
    {"gfx902",  VENDOR_AMD, 64, "GCN5",    "gfx9-generic",    0,           "Raven APUs",               {0x2d, X | APU, "gfx900"}},
    {"gfx904",  VENDOR_AMD, 64, "GCN5",    "gfx9-generic",    0,           "Vega 12",                  {0x2e, X}},
    {"gfx906",  VENDOR_AMD, 64, "GCN5",    "gfx9-generic",    FEATURE_DOT, "Radeon VII, MI50, MI60",   {0x2f, XS}},
    {"gfx909",  VENDOR_AMD, 64, "GCN5",    "gfx9-generic",    0,           "Raven 2 APUs",             {0x31, X | APU, "gfx900"}},
    {"gfx90c",  VENDOR_AMD, 64, "GCN5",    "gfx9-generic",    0,           "Renoir and Cezanne APUs",  {0x32, X | APU, "gfx900"}},
    {"gfx908",  VENDOR_AMD, 64, "CDNA1",   NULL,              CDNA1,       "MI100",                    {0x30, XS}},
    {"gfx90a",  VENDOR_AMD, 64, "CDNA2",   NULL,              MI200,       "MI210, MI250, MI250X",     {0x3f, XS}},
    {"gfx940",  VENDOR_AMD, 64, "CDNA3",   NULL,              CDNA2,       "early MI300A",             {0x40, XS | APU}},
    {"gfx941",  VENDOR_AMD, 64, "CDNA3",   NULL,              CDNA2,       "early MI300X",             {0x4b, XS}},
    {"gfx942",  VENDOR_AMD, 64, "CDNA3",   "gfx9-4-generic",  CDNA2,       "MI300A, MI300X, MI325X",   {0x4c, XS}},
    {"gfx950",  VENDOR_AMD, 64, "CDNA4",   "gfx9-4-generic",  CDNA2,       "MI350X, MI355X",           {0x4f, XS}},
    {"gfx1010", VENDOR_AMD, 32, "RDNA1",   "gfx10-1-generic", 0,           "RX 5600, RX 5700",         {0x33, X}},
    {"gfx1011", VENDOR_AMD, 32, "RDNA1",   "gfx10-1-generic", FEATURE_DOT, "Radeon Pro V520",          {0x34, X, "gfx1010"}},
    {"gfx1012", VENDOR_AMD, 32, "RDNA1",   "gfx10-1-generic", FEATURE_DOT, "RX 5500",                  {0x35, X, "gfx1010"}},
    {"gfx1013", VENDOR_AMD, 32, "RDNA1",   "gfx10-1-generic", FEATURE_NO_ENGINE, "an APU",             {0x42, X | APU, "gfx1010"}},
    {"gfx1030", VENDOR_AMD, 32, "RDNA2",   "gfx10-3-generic", FEATURE_DOT, "RX 6800, RX 6900",         {0x36, 0}},
    {"gfx1031", VENDOR_AMD, 32, "RDNA2",   "gfx10-3-generic", FEATURE_DOT, "RX 6700",                  {0x37, 0, "gfx1030"}},
    {"gfx1032", VENDOR_AMD, 32, "RDNA2",   "gfx10-3-generic", FEATURE_DOT, "RX 6600",                  {0x38, 0, "gfx1030"}},
    {"gfx1033", VENDOR_AMD, 32, "RDNA2",   "gfx10-3-generic", FEATURE_DOT, "Van Gogh APUs",            {0x39, APU, "gfx1030"}},
    {"gfx1034", VENDOR_AMD, 32, "RDNA2",   "gfx10-3-generic", FEATURE_DOT, "RX 6500",                  {0x3e, 0, "gfx1030"}},
    {"gfx1035", VENDOR_AMD, 32, "RDNA2",   "gfx10-3-generic", FEATURE_DOT, "Radeon 680M",              {0x3d, APU, "gfx1030"}},
    {"gfx1036", VENDOR_AMD, 32, "RDNA2",   "gfx10-3-generic", FEATURE_DOT, "Raphael APUs",             {0x45, APU, "gfx1030"}},
    {"gfx1100", VENDOR_AMD, 32, "RDNA3",   "gfx11-generic",   RDNA3,       "RX 7900",                  {0x41, 0}},
    {"gfx1101", VENDOR_AMD, 32, "RDNA3",   "gfx11-generic",   RDNA3,       "RX 7700, RX 7800",         {0x46, 0, "gfx1100"}},
    {"gfx1102", VENDOR_AMD, 32, "RDNA3",   "gfx11-generic",   RDNA3,       "RX 7600",                  {0x47, 0}},
    {"gfx1103", VENDOR_AMD, 32, "RDNA3",   "gfx11-generic",   RDNA3,       "Radeon 780M",              {0x44, APU, "gfx1102"}},
    {"gfx1150", VENDOR_AMD, 32, "RDNA3.5", "gfx11-generic",   RDNA3,       "Strix Point APUs",         {0x43, APU}},
    {"gfx1151", VENDOR_AMD, 32, "RDNA3.5", "gfx11-generic",   RDNA3,       "Strix Halo APUs",          {0x4a, APU}},
    {"gfx1152", VENDOR_AMD, 32, "RDNA3.5", "gfx11-generic",   RDNA3,       "Krackan APUs",             {0x55, APU}},
    {"gfx1153", VENDOR_AMD, 32, "RDNA3.5", "gfx11-generic",   RDNA3,       "Radeon 820M",              {0x58, APU}},
    {"gfx1200", VENDOR_AMD, 32, "RDNA4",   "gfx12-generic",   RDNA4,       "RX 9060",                  {0x48, 0, "gfx1201"}},
    {"gfx1201", VENDOR_AMD, 32, "RDNA4",   "gfx12-generic",   RDNA4,       "RX 9070",                  {0x4e, 0, "gfx1200"}},

    /* Generic targets carry the portable kernels only. */
    {"gfx9-generic",    VENDOR_AMD, 64, "GCN5",  NULL, 0,           NULL, {0x51, X}},
    {"gfx9-4-generic",  VENDOR_AMD, 64, "CDNA3", NULL, FEATURE_DOT, NULL, {0x5f, XS}},
    {"gfx10-1-generic", VENDOR_AMD, 32, "RDNA1", NULL, 0,           NULL, {0x52, X}},
    {"gfx10-3-generic", VENDOR_AMD, 32, "RDNA2", NULL, FEATURE_DOT, NULL, {0x53, 0}},
    {"gfx11-generic",   VENDOR_AMD, 32, "RDNA3", NULL, FEATURE_DOT, NULL, {0x54, 0}},
    {"gfx12-generic",   VENDOR_AMD, 32, "RDNA4", NULL, FEATURE_DOT, NULL, {0x59, 0}},
};

/* Chips that Pumice has no kernels for, but meets in other people's files. */
static const struct { unsigned machine; const char *name; } other_chips[] = {
    {0x22, "gfx700"}, {0x23, "gfx701"}, {0x28, "gfx801"}, {0x29, "gfx802"}, {0x2a, "gfx803"},
    {0x49, "gfx1250"}, {0x5a, "gfx1251"},
};

/* Old kernels give a PCI device id and no target. Later chips need no entry. */
static const struct { unsigned first, last; const char *name; } pci_ids[] = {
    {0x1304, 0x131d, "gfx700"},  {0x67a0, 0x67be, "gfx701"},  {0x9870, 0x9877, "gfx801"},
    {0x6920, 0x6939, "gfx802"},  {0x7300, 0x730f, "gfx803"},  {0x67c0, 0x67ff, "gfx803"},
    {0x6fdf, 0x6fdf, "gfx803"},  {0x6980, 0x699f, "gfx803"},  {0x694c, 0x694f, "gfx803"},
    {0x6860, 0x687f, "gfx900"},  {0x15d8, 0x15dd, "gfx902"},  {0x69a0, 0x69af, "gfx904"},
    {0x66a0, 0x66af, "gfx906"},  {0x7388, 0x7390, "gfx908"},  {0x7408, 0x7410, "gfx90a"},
    {0x15e7, 0x15e7, "gfx90c"},  {0x1636, 0x1638, "gfx90c"},  {0x164c, 0x164c, "gfx90c"},
    {0x7310, 0x731f, "gfx1010"}, {0x7360, 0x7362, "gfx1011"}, {0x7340, 0x7347, "gfx1012"},
    {0x73a0, 0x73bf, "gfx1030"}, {0x73c0, 0x73df, "gfx1031"}, {0x73e0, 0x73ff, "gfx1032"},
    {0x163f, 0x163f, "gfx1033"}, {0x7420, 0x743f, "gfx1034"}, {0x164d, 0x164d, "gfx1035"},
    {0x1681, 0x1681, "gfx1035"},
};
/* clang-format on */

const int target_count = COUNT_OF(targets);

const struct target *cpu_target(void)
{
    return &targets[0];
}

/* The length of the processor's name in an id. */
static size_t name_length(const char *id)
{
    return strcspn(id, ":");
}

static bool same_processor(const char *id, const char *other)
{
    return name_length(id) == name_length(other) && strncmp(id, other, name_length(id)) == 0;
}

const struct target *target_find(const char *id)
{
    size_t length = name_length(id);
    for (int i = 0; i < target_count; i++)
        if (strncmp(id, targets[i].name, length) == 0 && !targets[i].name[length])
            return &targets[i];
    return NULL;
}

const char *amd_name_for_machine(unsigned machine)
{
    for (int i = 0; i < target_count; i++)
        if (targets[i].vendor == VENDOR_AMD && targets[i].amd.machine == machine)
            return targets[i].name;
    for (int i = 0; i < COUNT_OF(other_chips); i++)
        if (other_chips[i].machine == machine)
            return other_chips[i].name;
    return NULL;
}

const char *amd_name_for_pci_id(unsigned id)
{
    for (int i = 0; i < COUNT_OF(pci_ids); i++)
        if (id >= pci_ids[i].first && id <= pci_ids[i].last)
            return pci_ids[i].name;
    return NULL;
}

unsigned feature_from_name(const char *name)
{
    static const struct {
        const char *name;
        enum target_feature feature;
    } names[] = {{"dot", FEATURE_DOT},           {"mfma", FEATURE_MFMA},
                 {"mfma_f64", FEATURE_MFMA_F64}, {"wmma", FEATURE_WMMA},
                 {"mma", FEATURE_MMA},           {"mma_80", FEATURE_MMA_80},
                 {"mma_90", FEATURE_MMA_90},     {"wgmma", FEATURE_WGMMA},
                 {"tma", FEATURE_TMA},           {"flushes_f16", FEATURE_FLUSHES_F16}};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (strcmp(name, names[i].name) == 0)
            return names[i].feature;
    return 0;
}

/* A chip newer than the table is taken to be of the family of a chip that differs from it only in
 * the last digit, its stepping. The runtime checks that when it loads the code. */
static const char *generic_for(const char *device)
{
    const struct target *known = target_find(device);
    if (known)
        return known->generic;
    size_t length = name_length(device);
    for (int i = 0; i < target_count; i++)
        if (targets[i].generic && strlen(targets[i].name) == length &&
            strncmp(targets[i].name, device, length - 1) == 0)
            return targets[i].generic;
    return NULL;
}

/* '+' or '-' if the id names the feature, such as ":xnack", else 0. */
static char feature_state(const char *id, const char *feature)
{
    const char *found = strstr(id, feature);
    return found ? found[strlen(feature)] : '\0';
}

/* Code that leaves a feature out runs in either state. Code that names one needs that state, and is
 * the better for it. */
static int amd_fit(const char *code, const char *device, bool generics)
{
    static const char *const features[] = {":sramecc", ":xnack"};
    const char *generic = generics ? generic_for(device) : NULL;
    int fit;
    if (same_processor(code, device))
        fit = 2 + COUNT_OF(features);
    else if (generic && same_processor(code, generic))
        fit = 1;
    else
        return 0;
    for (int i = 0; i < COUNT_OF(features); i++) {
        char needed = feature_state(code, features[i]);
        if (needed && needed != feature_state(device, features[i]))
            return 0;
        fit += needed != '\0';
    }
    return fit;
}

static int nvidia_fit(const char *code, const char *device)
{
    char *suffix;
    long needed = strtol(code + strlen("sm_"), &suffix, 10);
    long present = strtol(device + strlen("sm_"), NULL, 10);
    bool runs = *suffix ? needed == present : needed <= present;
    return runs ? (int)needed : 0;
}

static bool both_start_with(const char *code, const char *device, const char *prefix)
{
    return strncmp(code, prefix, strlen(prefix)) == 0 &&
           strncmp(device, prefix, strlen(prefix)) == 0;
}

int target_fit(const char *code, const char *device, bool generics)
{
    if (both_start_with(code, device, "sm_"))
        return nvidia_fit(code, device);
    if (both_start_with(code, device, "gfx"))
        return amd_fit(code, device, generics);
    return strcmp(code, device) == 0;
}
