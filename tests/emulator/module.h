/* A loaded code object, and its kernels. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

struct argument {
    char kind[40]; /* the metadata's value_kind, such as by_value or hidden_block_count_x */
    uint32_t offset, size;
};

/* The kernel descriptor of LLVM's AMDGPUUsage. */
struct descriptor {
    uint32_t lds_bytes, stack_bytes, argument_bytes, unused_0;
    int64_t to_entry;
    uint32_t unused_1[5], resources_3, resources_1, resources_2;
    uint16_t properties, preload;
};

struct kernel {
    struct module *module;
    char name[256];
    const struct descriptor *descriptor;
    uint64_t entry, code_bytes;
    struct argument *arguments;
    int argument_count;
    uint32_t argument_bytes, most_threads;
    bool dynamic_stack, decoded;
};

struct module {
    struct module *next;
    char target[64];
    uint8_t *image;
    size_t size;
    uint32_t checksum;            /* CRC-32 of .text, which stands in for the name that HIP lacks */
    struct instruction **decoded; /* one for each 4 bytes of the image */
    struct kernel *kernels;
    int kernel_count;
};

enum load_outcome { LOADED, BAD_IMAGE, OTHER_TARGET };

/* As with HIP, the file comes without a size, and is trusted to be whole. */
enum load_outcome module_load(struct module *module, const void *file);

/* Frees the module itself too. */
void module_free(struct module *module);

#pragma GCC visibility pop
