#include "base/own_memory.h"

#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

struct range {
    uintptr_t start, end;
};

static struct range variables;
atomic_uintptr_t heap_start = UINTPTR_MAX;

static atomic_bool surveyed;

static bool holds(struct range range, uintptr_t address)
{
    return address >= range.start && address < range.end;
}

/* The first object is the program, and its last writable segment ends in the zeroed variables. */
static int find_variables(struct dl_phdr_info *program, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (int i = 0; i < program->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &program->dlpi_phdr[i];
        uintptr_t start = program->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_W)
            variables = (struct range){start, start + segment->p_memsz};
    }
    return 1;
}

/* See proc_pid_stat(5). The second field is a name in brackets, which may have blanks in it. */
static void find_heap(void)
{
    enum { START_BRK = 47 };
    char text[2048];
    const char *at =
        file_read_text("/proc/self/stat", text, sizeof text) ? strrchr(text, ')') : NULL;
    for (int field = 2; field < START_BRK && at; field++)
        at = strchr(at + 1, ' ');
    uintptr_t start = at ? strtoull(at, NULL, 10) : 0;
    if (start)
        heap_start = start;
}

static void survey(void)
{
    dl_iterate_phdr(find_variables, NULL);
    find_heap();
    surveyed = true;
}

/* Only the part above this call counts, and none if the caller has moved to a fiber's stack. */
static __attribute__((noinline)) bool is_on_stack(uintptr_t address)
{
    static _Thread_local struct range stack;
    pthread_attr_t attributes;
    if (!stack.end) {
        void *start = NULL;
        size_t bytes = 1;
        if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
            pthread_attr_getstack(&attributes, &start, &bytes);
            pthread_attr_destroy(&attributes);
        }
        stack = (struct range){(uintptr_t)start, (uintptr_t)start + bytes};
    }
    uintptr_t here = (uintptr_t)__builtin_frame_address(0);
    return holds(stack, here) && holds((struct range){here, stack.end}, address);
}

bool is_own_memory(const void *pointer)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!surveyed)
        pthread_once(&once, survey);
    uintptr_t address = (uintptr_t)pointer;
    return is_in_main_heap(pointer) || holds(variables, address) || is_on_stack(address);
}
