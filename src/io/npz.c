/* NumPy's .npz: a zip archive with a member NAME.npy for each array. */
#include <stdlib.h>
#include <string.h>

#include "io/formats.h"
#include "io/zip.h"

#define MEMBER_SUFFIX ".npy"

struct listing {
    const char *wanted; /* NULL for any */
    struct json_members names;
    struct zip_member found;
};

/* This cuts the suffix off `name`. */
static pumice_status note_member(struct listing *listing, const struct zip_member *member,
                                 char *name)
{
    if (path_has_suffix(name, "/data.pkl"))
        return refuse_pytorch();
    if (!path_has_suffix(name, MEMBER_SUFFIX))
        return PUMICE_OK;
    name[strlen(name) - strlen(MEMBER_SUFFIX)] = '\0';
    if (!listing->wanted || strcmp(name, listing->wanted) == 0)
        listing->found = *member;
    return json_members_add(&listing->names, name, NULL);
}

static pumice_status find_array(const struct input_file *file, struct zip_reader *zip,
                                struct listing *listing)
{
    while (zip->members_left) {
        struct zip_member member;
        TRY(zip_next(zip, &member));
        char *name = strndup(member.name, member.name_bytes);
        pumice_status status = name ? note_member(listing, &member, name) : OUT_OF_HOST_MEMORY();
        free(name);
        TRY(status);
    }
    if (!listing->names.count)
        return refuse_format(file, "a zip archive without a .npy file");
    const struct json_member *name = json_members_sort(&listing->names);
    if (name)
        return BAD_FILE("it has two arrays called \"%s\"", name->key);
    return choose_tensor(&listing->names, listing->wanted, &name);
}

pumice_status npz_parse(const struct input_file *file, const char *name, struct tensor *tensor)
{
    struct zip_reader zip;
    struct listing listing = {name};
    TRY(zip_open(file->data, (size_t)file->bytes, &zip));
    pumice_status status = find_array(file, &zip, &listing);
    json_members_free(&listing.names);
    TRY(status);
    const unsigned char *data;
    TRY(zip_read(&zip, &listing.found, &data, &tensor->copy));
    return npy_parse(data, listing.found.bytes, tensor);
}
