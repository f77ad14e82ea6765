#include "compat/layers/symbols.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

struct search {
    const char *library;
    char path[PATH_MAX];
};

/* Wheels rename their copies, as in librocblas-1a2b3c4d.so.4. */
static int match(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    const char *file = basename(object->dlpi_name);
    size_t length = strlen(search->library);
    if (strncmp(file, search->library, length) != 0 || (file[length] != '.' && file[length] != '-'))
        return 0;
    snprintf(search->path, sizeof search->path, "%s", object->dlpi_name);
    return 1;
}

/* The library stays open, so that the function lasts. */
static void *find_in_loaded(const struct symbol *symbol)
{
    struct search search = {symbol->library};
    if (!dl_iterate_phdr(match, &search))
        return NULL;
    void *library = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
    return library ? dlsym(library, symbol->name) : NULL;
}

/* RTLD_NEXT passes through other preloaded libraries, but does not see what was opened with
 * RTLD_LOCAL, as Python's extensions are. */
void *symbol_find(struct symbol *symbol)
{
    void *address = symbol->address;
    if (address)
        return address;
    void *in_library = find_in_loaded(symbol);
    address = dlsym(RTLD_NEXT, symbol->name);
    dlerror(); /* the program must not find ours later */
    return symbol->address = address ? address : in_library;
}
