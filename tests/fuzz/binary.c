/* Fuzzes the readers of GPU binaries, and of profiles. The first byte chooses a wrapping, such as
 * an ELF section or a compressed bundle, to reach what lies behind it. */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zstd.h>

#include "base/util.h"
#include "diagnose/binaries/binary.h"
#include "diagnose/settings/profile.h"

static int file = -1;

static void put(const void *data, size_t bytes)
{
    if (write(file, data, bytes) != (ssize_t)bytes)
        abort();
}

static void put_in_section(const char *name, unsigned type, const uint8_t *data, size_t size)
{
    struct {
        Elf64_Ehdr header;
        Elf64_Shdr sections[3];
        char names[32];
    } elf = {{"\177ELF\2\1", .e_shoff = sizeof elf.header, .e_shentsize = sizeof(Elf64_Shdr),
              .e_shnum = 3, .e_shstrndx = 1}};
    snprintf(elf.names + 1, sizeof elf.names - 1, "%s", name);
    elf.sections[1] =
        (Elf64_Shdr){.sh_offset = sizeof elf - sizeof elf.names, .sh_size = sizeof elf.names};
    elf.sections[2] = (Elf64_Shdr){1, type, .sh_offset = sizeof elf, .sh_size = size, .sh_link = 2};
    put(&elf, sizeof elf);
    put(data, size);
}

static void put_compressed(const uint8_t *data, size_t size)
{
    char packed[8192];
    size_t bytes = ZSTD_compress(packed, sizeof packed, data, size, 1);
    uint32_t sizes[3] = {(uint32_t)size};
    put("CCOB\1\0\1\0", 8);
    put(sizes, sizeof sizes);
    put(packed, ZSTD_isError(bytes) ? 0 : bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    static const char *const sections[] = {".hip_fatbin", ".llvm.offloading",
                                           ".nv_fatbin",  ".pumice_kernels",
                                           ".dynamic",    ".rocm_kpack_ref"};
    static const unsigned loaders[] = {SHT_DYNAMIC, SHT_DYNSYM, SHT_GNU_verdef, SHT_GNU_verneed};
    if (file < 0)
        file = memfd_create("input", 0);
    if (!size || ftruncate(file, 0) != 0 || lseek(file, 0, SEEK_SET) != 0)
        return 0;
    int wrapping = input[0] % 10;
    if (wrapping < COUNT_OF(sections))
        put_in_section(sections[wrapping],
                       wrapping == 4 ? loaders[input[0] / 30 % COUNT_OF(loaders)] : SHT_PROGBITS,
                       input + 1, size - 1);
    else if (wrapping == COUNT_OF(sections))
        put_compressed(input + 1, size - 1);
    else
        put(input + 1, size - 1);

    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    struct region region = {0};
    struct binary binary;
    assignments profile;
    if (wrapping == 9)
        profile_read(&region, path, &profile);
    else /* a kpack reference is kept from naming this machine's files */
        binary_read(&region, path,
                    (struct read_options){(enum depth)(input[0] / 10 % 3), {path}, .symbols = true},
                    &binary);
    region_free(&region);
    return 0;
}
