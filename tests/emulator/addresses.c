/* Checks every address that a kernel touches: its bounds, and in strict mode its alignment and its
 * races in LDS. */
#include <inttypes.h>

#include "tests/emulator/wave.h"

static bool within(struct range range, uint64_t address, unsigned bytes)
{
    return address - range.start < range.size && address - range.start + bytes <= range.size;
}

/* The compiler may widen an aligned load, so a read may go on to the next multiple of 16 bytes. */
static bool may_touch(struct range allocation, uint64_t address, unsigned bytes, bool writes)
{
    if (!writes && allocation.size)
        allocation.size = rounded_up(allocation.start + allocation.size, 16) - allocation.start;
    return within(allocation, address, bytes);
}

uint8_t *in_global(struct wave *w, uint64_t address, unsigned bytes, bool writes)
{
    struct launch *launch = w->launch;
    if (launch->chip->strict && (address & (MIN(bytes, 4) - 1)))
        fault(w, "%u bytes at %#" PRIx64 " are misaligned", bytes, address);
    if (may_touch(launch->recent, address, bytes, writes))
        return (uint8_t *)address;
    const struct module *module = launch->kernel->module;
    if (within((struct range){(uintptr_t)module->image, module->size}, address, bytes) ||
        within(launch->arguments, address, bytes) || within(launch->packet, address, bytes))
        return (uint8_t *)address;
    launch->recent = allocation_at(address, 1);
    if (!launch->recent.size)
        launch->recent = allocation_at(address / 16 * 16, 16);
    if (!may_touch(launch->recent, address, bytes, writes))
        fault(w, "%u bytes at %#" PRIx64 " are outside all memory that the GPU was given", bytes,
              address);
    return (uint8_t *)address;
}

/* Two waves race if they touch a byte between the same two barriers, and one of them stores to it.
 * So each byte is marked with its last writer and reader: the phase, and the wave or SEVERAL.
 *
 * A relaxed atomic store is a plain one here, so waves may all store one value to a flag's byte. */
static void check_race(struct wave *w, uint32_t address, unsigned bytes, bool stores, int flag)
{
    enum { WAVE_BITS = 6, SEVERAL = (1 << WAVE_BITS) - 1 };
    uint32_t phase = w->launch->phase << WAVE_BITS, own = phase | (uint32_t)w->index;
    uint32_t *restrict writers = w->launch->writers + address;
    uint32_t *restrict readers = w->launch->readers + address;
    uint32_t written = 0, read = 0;
    for (unsigned i = 0; i < bytes; i++) {
        uint32_t read_by_another = (readers[i] >= phase) & (readers[i] != own);
        written |= (writers[i] >= phase) & (writers[i] != own);
        read |= read_by_another;
        if (stores)
            writers[i] = own;
        else
            readers[i] = read_by_another ? phase | SEVERAL : own;
    }
    if (written && stores && flag == w->launch->lds[address]) {
        writers[0] = phase | SEVERAL;
        written = false;
    }
    if (written || (stores && read))
        fault(w, "%u bytes at %u of LDS were %s by another wave since the last barrier", bytes,
              address, written ? "written" : "read");
}

uint8_t *in_lds(struct wave *w, uint32_t address, unsigned bytes, bool stores, int flag)
{
    struct launch *launch = w->launch;
    if (!within((struct range){0, launch->lds_bytes}, address, bytes))
        fault(w, "%u bytes at %u are outside the workgroup's %u bytes of LDS", bytes, address,
              launch->lds_bytes);
    if (launch->chip->strict) {
        if (address & ((bytes == 12 ? 16 : bytes) - 1))
            fault(w, "%u bytes at %u of LDS are misaligned", bytes, address);
        check_race(w, address, bytes, stores, flag);
    }
    launch->counts.lds_bytes += bytes;
    return launch->lds + address;
}

uint8_t *in_stack(struct wave *w, int lane, uint32_t address, unsigned bytes)
{
    uint32_t size = w->launch->stack_bytes;
    if (!within((struct range){0, size}, address, bytes))
        fault(w, "%u bytes at %u are outside the lane's %u bytes of stack", bytes, address, size);
    return w->stack + (size_t)lane * size + address;
}
