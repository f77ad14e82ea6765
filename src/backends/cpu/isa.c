#include "backends/cpu/isa.h"

#include <stdatomic.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

enum isa cpu_isa(void)
{
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("f16c"))
        return ISA_GENERIC;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        return ISA_AVX512;
    return ISA_AVX2;
#else
    return ISA_GENERIC;
#endif
}

/* A bit for each extension. Not every compiler's __builtin_cpu_supports knows AVX-VNNI. */
static unsigned ask_for_vnni(void)
{
    unsigned found = 0;
#if defined(__x86_64__)
    unsigned a, b, c, d;
    if (__get_cpuid_count(7, 0, &a, &b, &c, &d)) {
        found |= c & bit_AVX512VNNI ? 1U << ISA_AVX512 : 0;
        if (a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d))
            found |= a & bit_AVXVNNI ? 1U << ISA_AVX2 : 0;
    }
#endif
    return found;
}

bool cpu_has_vnni(enum isa isa)
{
    enum { ASKED = 1 << 8 };
    static atomic_uint known; /* asking takes a trip to the hypervisor */
    if (!known)
        known = ASKED | ask_for_vnni();
    return known >> isa & 1;
}

const char *isa_name(enum isa isa)
{
    static const char *const names[] = {"generic", "avx2", "avx512"};
    return names[isa];
}
