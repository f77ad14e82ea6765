/* Counts the cycles that bank conflicts add to an LDS instruction, from its lanes' addresses.
 *
 * The LDS serves a wave in phases. A phase takes a cycle for each different word that its lanes
 * want from the busiest bank. The phases are those that AMD gives for CDNA3 in Composable Kernel's
 * manual, and that HipKittens measured on CDNA4. AMD gives none for RDNA, so there a read of 16
 * bytes is charged for the worse of CDNA3's phases and runs of eight lanes. */
#include "tests/emulator/wave.h"

enum { HALF = 32, MOST_BANKS = 64 };

/* The lanes of each phase in half a wave, up to a 0. */
typedef const uint32_t phases[5];
static phases runs_of_32 = {0xffffffff}, runs_of_16 = {0xffff, 0xffff0000},
              runs_of_8 = {0xff, 0xff00, 0xff0000, 0xff000000},
              cdna3_wide_reads = {0x00f0000f, 0x000f00f0, 0xf0000f00, 0x0f00f000},
              cdna4_wide_reads = {0x0ff0f00f, 0xf00f0ff0};

/* Accesses are aligned to their size, so a bank can stand for all those that one access covers. */
static int extra_cycles(const uint32_t *addresses, uint32_t active, unsigned bytes, phases lanes,
                        unsigned banks)
{
    unsigned width = MAX(bytes, 4);
    int extra = 0;
    for (; *lanes; lanes++) {
        uint32_t seen[HALF];
        int wanted[MOST_BANKS] = {0}, count = 0, most = 1;
        for (uint32_t left = *lanes & active; left; left &= left - 1) {
            uint32_t unit = addresses[__builtin_ctz(left)] / width;
            int i = 0;
            while (i < count && seen[i] != unit)
                i++;
            if (i < count)
                continue;
            seen[count++] = unit;
            int *bank = &wanted[unit % (4 * banks / width)];
            ++*bank;
            most = MAX(most, *bank);
        }
        extra += most - 1;
    }
    return extra;
}

static int in_half_wave(const struct device *chip, const uint32_t *addresses, uint32_t active,
                        unsigned bytes, bool reads)
{
    if (reads && bytes >= 8 && starts_with(chip->name, "gfx95"))
        return extra_cycles(addresses, active, bytes, bytes > 8 ? cdna4_wide_reads : runs_of_32,
                            64);
    if (bytes <= 8)
        return extra_cycles(addresses, active, bytes, bytes > 4 ? runs_of_16 : runs_of_32, 32);
    int in_runs = extra_cycles(addresses, active, 16, runs_of_8, 32);
    int as_cdna3 = extra_cycles(addresses, active, 16, cdna3_wide_reads, 32);
    return !reads ? in_runs : chip->generation == 9 ? as_cdna3 : MAX(in_runs, as_cdna3);
}

void count_conflicts(struct wave *w, const struct access *a, unsigned bytes)
{
    for (int piece = 0; piece < a->pieces; piece++)
        for (int first = 0; first < w->lanes; first += HALF) {
            uint32_t addresses[HALF];
            for (int lane = 0; lane < HALF; lane++)
                addresses[lane] = w->v[a->address.reg][first + lane] + (uint32_t)a->offset[piece];
            w->launch->counts.conflicts += (uint64_t)in_half_wave(
                w->launch->chip, addresses, (uint32_t)(active_lanes(w) >> first),
                bytes == 12 ? 16 : bytes, a->verb == LOAD);
        }
}
