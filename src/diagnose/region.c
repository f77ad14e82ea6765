#include "diagnose/region.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"

struct region_block {
    struct region_block *next;
    max_align_t data[];
};

void *region_allocate(struct region *region, size_t bytes)
{
    struct region_block *block = calloc(1, sizeof *block + bytes);
    if (!block) {
        region->exhausted = true;
        return NULL;
    }
    block->next = region->blocks;
    region->blocks = block;
    return block->data;
}

pumice_status region_status(const struct region *region)
{
    return region->exhausted ? FAILURE(PUMICE_NO_MEMORY, "out of host memory") : PUMICE_OK;
}

void region_free(struct region *region)
{
    for (struct region_block *block; (block = region->blocks); free(block))
        region->blocks = block->next;
}

const char *region_vprint(struct region *region, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, arguments);
    char *text = length < 0 ? NULL : region_allocate(region, (size_t)length + 1);
    if (text)
        vsnprintf(text, (size_t)length + 1, format, again);
    va_end(again);
    return text ? text : "";
}

const char *region_print(struct region *region, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *text = region_vprint(region, format, arguments);
    va_end(arguments);
    return text;
}

const char *region_copy(struct region *region, const char *text)
{
    size_t bytes = strlen(text) + 1;
    char *copy = region_allocate(region, bytes);
    return copy ? memcpy(copy, text, bytes) : "";
}

/* A list's room is the power of two at or above its count, so it need not be stored. */
void *region_grow(struct region *region, void *items, int count, size_t item_bytes)
{
    if (count & (count - 1))
        return items;
    void *grown = region_allocate(region, (size_t)MAX(2 * count, 1) * item_bytes);
    return grown && count ? memcpy(grown, items, (size_t)count * item_bytes) : grown;
}

bool strings_have(strings list, const char *text)
{
    FOR_EACH (item, list)
        if (strcmp(*item, text) == 0)
            return true;
    return false;
}

void strings_add(struct region *region, strings *list, const char *text)
{
    if (!strings_have(*list, text))
        APPEND(region, *list, region_copy(region, text));
}

void strings_extend(struct region *region, strings *list, strings more)
{
    FOR_EACH (item, more)
        APPEND(region, *list, *item);
}

/* A chip's last digits are hexadecimal, so gfx90a must not be read as 90 and a letter. */
static int compare_strings(const void *left, const void *right)
{
    const char *a = *(const char *const *)left, *b = *(const char *const *)right;
    if (!starts_with(a, "gfx") || !starts_with(b, "gfx"))
        return strverscmp(a, b);
    unsigned long first = strtoul(a + 3, NULL, 16), second = strtoul(b + 3, NULL, 16);
    return first == second ? strcmp(a, b) : first < second ? -1 : 1;
}

void strings_sort(strings list)
{
    if (list.count)
        qsort((void *)list.items, (size_t)list.count, sizeof *list.items, compare_strings);
}

const char *strings_join(struct region *region, strings list, const char *separator)
{
    size_t bytes = 1;
    FOR_EACH (item, list)
        bytes += strlen(*item) + strlen(separator);
    char *text = region_allocate(region, bytes), *end = text;
    for (int i = 0; text && i < list.count; i++)
        end = stpcpy(stpcpy(end, i ? separator : ""), list.items[i]);
    return text ? text : "";
}

strings strings_split(struct region *region, const char *text, char separator)
{
    strings parts = {0};
    for (const char *end;; text = end + 1) {
        end = strchrnul(text, separator);
        char *part = region_allocate(region, (size_t)(end - text) + 1);
        if (part)
            APPEND(region, parts, memcpy(part, text, (size_t)(end - text)));
        if (!*end)
            return parts;
    }
}

bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

bool is_among(const char *word, const char *words)
{
    for (size_t length; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if (strncmp(word, words, length) == 0 && !word[length])
            return true;
    }
    return false;
}

bool same_text(const char *text, const char *other)
{
    return text && other ? strcmp(text, other) == 0 : text == other;
}

const char *shell_word(struct region *region, const char *text)
{
    const char *end = text;
    while (*end && (unsigned char)*end < 0x80 && (isalnum(*end) || strchr("_@%+:,./-", *end)))
        end++;
    if (*text && !*end)
        return text;
    return region_print(region, "'%s'",
                        strings_join(region, strings_split(region, text, '\''), "'\\''"));
}

const char *path_join(struct region *region, const char *folder, const char *name)
{
    return region_print(region, "%s%s%s", folder, ends_with(folder, "/") ? "" : "/", name);
}

const char *path_folder(struct region *region, const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? region_print(region, "%.*s", MAX((int)(slash - path), 1), path) : ".";
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_exists(const char *path)
{
    struct stat facts;
    return stat(path, &facts) == 0;
}

strings folder_select(struct region *region, const char *path,
                      bool (*wanted)(const char *name, const void *context), const void *context)
{
    strings names = {0};
    DIR *folder = opendir(path);
    if (!folder)
        return names;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            (!wanted || wanted(entry->d_name, context)))
            APPEND(region, names, region_copy(region, entry->d_name));
    closedir(folder);
    strings_sort(names);
    errno = 0;
    return names;
}

strings folder_names(struct region *region, const char *path)
{
    return folder_select(region, path, NULL, NULL);
}

static bool matches(const char *name, const void *pattern)
{
    return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}

/* glob(3) would need the folder escaped, and knows no alternatives: +(a|b). */
strings folder_glob(struct region *region, const char *folder, const char *pattern)
{
    strings paths = {0}, parts = strings_split(region, pattern, '/');
    APPEND(region, paths, folder);
    FOR_EACH (part, parts) {
        strings deeper = {0};
        FOR_EACH (path, paths) {
            strings names = {0};
            if (strpbrk(*part, "*?[("))
                names = folder_select(region, *path, matches, *part);
            else if (path_exists(path_join(region, *path, *part)))
                APPEND(region, names, *part);
            FOR_EACH (name, names)
                APPEND(region, deeper, path_join(region, *path, *name));
        }
        paths = deeper;
    }
    return paths;
}

/* Files in /proc claim to be empty, and those in /sys to have a page. */
static char *read_descriptor(struct region *region, int descriptor, size_t most)
{
    struct stat facts;
    if (fstat(descriptor, &facts) != 0)
        return NULL;
    if (!S_ISREG(facts.st_mode)) {
        errno = S_ISDIR(facts.st_mode) ? EISDIR : EINVAL;
        return NULL;
    }
    size_t room = facts.st_size ? MIN((size_t)facts.st_size, most) : MIN(most, 64 * KIB), used = 0;
    char *text = region_allocate(region, room + 1);
    for (ssize_t got; text && used < room; used += (size_t)got)
        if ((got = read(descriptor, text + used, room - used)) <= 0)
            return got ? NULL : text;
    return text;
}

char *read_text(struct region *region, const char *path, size_t most)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return NULL;
    char *text = read_descriptor(region, descriptor, most);
    int error = errno;
    close(descriptor);
    errno = error;
    return text;
}
