/* LLVM's disassembler, from the libLLVM that comes with clang. It is opened at run time, so that
 * the emulator builds without LLVM's headers. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "tests/emulator/device.h"
#include "tests/emulator/instruction.h"
#include "tests/emulator/support.h"

enum { OLDEST_LLVM = 19, NEWEST_LLVM = 30 };

static struct {
    void *(*create)(const char *triple, const char *chip, const char *features, void *information,
                    int tag_type, void *operand_callback, void *symbol_callback);
    void (*dispose)(void *context);
    size_t (*next)(void *context, const uint8_t *code, uint64_t left, uint64_t address, char *text,
                   size_t room);
} llvm;

static void *open_library(void)
{
    if (device()->llvm)
        return dlopen(device()->llvm, RTLD_NOW | RTLD_LOCAL);
    void *library = NULL;
    for (int version = NEWEST_LLVM; version >= OLDEST_LLVM && !library; version--) {
        char name[32];
        snprintf(name, sizeof name, "libLLVM.so.%d.1", version);
        library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    }
    return library;
}

static bool start_llvm(void)
{
    static const char *const initializers[] = {"LLVMInitializeAMDGPUTargetInfo",
                                               "LLVMInitializeAMDGPUTargetMC",
                                               "LLVMInitializeAMDGPUDisassembler"};
    void *library = open_library();
    for (int i = 0; i < COUNT_OF(initializers); i++) {
        void (*initialize)(void) = library ? dlsym(library, initializers[i]) : NULL;
        if (!initialize) {
            complain("no libLLVM of version %d or later has the AMDGPU target: set EMULATED_LLVM",
                     OLDEST_LLVM);
            return false;
        }
        initialize();
    }
    llvm.create = dlsym(library, "LLVMCreateDisasmCPUFeatures");
    llvm.dispose = dlsym(library, "LLVMDisasmDispose");
    llvm.next = dlsym(library, "LLVMDisasmInstruction");
    return true;
}

size_t disassemble(const char *target_id, const uint8_t *code, size_t left, char *text, size_t room)
{
    static void *context;
    static char context_chip[64];
    if (!llvm.next && !start_llvm())
        return 0;
    char chip[sizeof context_chip];
    snprintf(chip, sizeof chip, "%.*s", (int)strcspn(target_id, ":"), target_id);
    if (strcmp(chip, "gfx940") == 0 || strcmp(chip, "gfx941") == 0)
        strcpy(chip, "gfx942"); /* which has the same instructions, and which LLVM still knows */
    if (strcmp(chip, context_chip) != 0) {
        if (context)
            llvm.dispose(context);
        /* With this feature, the text says which half of a register a 16-bit operand is. */
        const char *features = device()->generation >= 11 ? "+real-true16" : "";
        context = llvm.create("amdgcn-amd-amdhsa", chip, features, NULL, 0, NULL, NULL);
        strcpy(context_chip, chip);
    }
    return context ? llvm.next(context, code, left, 0, text, room) : 0;
}
