/* Walking a folder for files that may hold GPU code. */
#include <errno.h>
#include <search.h>
#include <string.h>

#include "diagnose/binaries/binary.h"

struct walk {
    const struct visitor *visitor;
    struct region region;
    void *seen; /* a tree of struct identity */
};

struct identity {
    dev_t device;
    ino_t inode;
};

static int compare_identities(const void *left, const void *right)
{
    const struct identity *a = left, *b = right;
    if (a->device != b->device)
        return a->device < b->device ? -1 : 1;
    return (a->inode > b->inode) - (a->inode < b->inode);
}

static bool is_new(struct walk *walk, const struct stat *facts)
{
    struct identity *identity = region_allocate(&walk->region, sizeof *identity);
    if (!identity)
        return false;
    *identity = (struct identity){facts->st_dev, facts->st_ino};
    struct identity **found =
        (struct identity **)tsearch(identity, &walk->seen, compare_identities);
    walk->region.exhausted |= !found;
    return found && *found == identity;
}

static bool is_tensile_folder(struct region *region, const char *folder, strings names)
{
    FOR_EACH (name, names)
        if (is_tensile_file(*name) ||
            (starts_with(*name, "gfx") &&
             folder_glob(region, path_join(region, folder, *name), "TensileLibrary*").count))
            return true;
    return false;
}

static void visit_folder(struct walk *walk, const char *folder);

/* Links to files are followed, since Spack and Nix build installs out of them. Links to folders are
 * not: one to / would have the whole machine read. */
static void visit_entry(struct walk *walk, const char *path, bool links)
{
    struct stat facts;
    if (lstat(path, &facts) != 0 || S_ISLNK(facts.st_mode) != links)
        return;
    if (S_ISDIR(facts.st_mode))
        visit_folder(walk, path);
    else if ((!links || stat(path, &facts) == 0) && S_ISREG(facts.st_mode) && is_new(walk, &facts))
        walk->visitor->file(walk->visitor->context, path, &facts);
}

static void visit_folder(struct walk *walk, const char *folder)
{
    const struct visitor *visitor = walk->visitor;
    struct region scratch = {0};
    strings names = folder_names(&scratch, folder);
    if (errno) {
        set_message("%s: %m", folder);
        visitor->unreadable(visitor->context, folder);
    }
    bool tensile = is_tensile_folder(&scratch, folder, names);
    if (tensile)
        visitor->tensile(visitor->context, folder);

    /* Links come last, so that a library goes by its own name. */
    for (int links = 0; links < 2; links++)
        FOR_EACH (name, names)
            if (!tensile || !(is_tensile_file(*name) || starts_with(*name, "gfx")))
                visit_entry(walk, path_join(&scratch, folder, *name), links);
    walk->region.exhausted |= scratch.exhausted;
    region_free(&scratch);
}

static void keep(void *identity)
{
    (void)identity; /* it is the region's */
}

pumice_status walk_folder(const char *folder, const struct visitor *visitor)
{
    struct walk walk = {visitor};
    visit_folder(&walk, folder);
    tdestroy(walk.seen, keep);
    region_free(&walk.region);
    return region_status(&walk.region);
}
