/* A profile is read as a shell would read it, and more kindly: people edit it on Windows, and paste
 * lines from web pages. But nothing is expanded or run, so what a shell would expand is refused. */
#include "diagnose/settings/profile.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/new_file.h"
#include "base/util.h"
#include "diagnose/typed_text.h"

#define HEADING "# pumice profile "

enum { VERSION = 1, LARGEST_PROFILE_MIB = 1, MOST_ASSIGNMENTS = 1024 };

void assign(struct region *region, assignments *list, const char *name, const char *value)
{
    FOR_EACH (old, *list)
        if (same_text(old->name, name)) {
            old->value = value;
            return;
        }
    APPEND(region, *list, ((struct assignment){name, value}));
}

static size_t name_length(const char *text)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    return isdigit((unsigned char)*text) ? 0 : strspn(text, letters);
}

bool is_variable_name(const char *text)
{
    return *text && name_length(text) == strlen(text);
}

static pumice_status read_as_text(struct region *region, const char *path, char **text)
{
    return typed_text_read(region, path, "profile", LARGEST_PROFILE_MIB, false, text);
}

static const char *skip_keyword(const char *at, const char *keyword)
{
    const char *after = starts_with(at, keyword) ? skip_blanks(at + strlen(keyword)) : at;
    return after > at + strlen(keyword) && *after != '=' ? after : at;
}

/* A word processor's quotes count as the plain ones. */
static const struct quote {
    const char *open, *close;
    bool literal;
} quotes[] = {{"'", "'", true},
              {"\"", "\"", false},
              {"\xe2\x80\x98", "\xe2\x80\x99", true},
              {"\xe2\x80\x9c", "\xe2\x80\x9d", false}};

static const struct quote *quote_at(const char *at)
{
    for (int i = 0; i < COUNT_OF(quotes); i++)
        if (starts_with(at, quotes[i].open))
            return &quotes[i];
    return NULL;
}

/* Copies one word to `value`, and moves `*cursor` past it. */
static pumice_status read_value(const char **cursor, char *value)
{
    const char *at = *cursor;
    if (*at == '~')
        return INVALID("nothing is expanded in a profile: write the folder out in place of ~");
    for (const struct quote *open = NULL; open || (*at && *at != ';' && !blank_length(at));) {
        bool literal = open && open->literal;
        if (!*at)
            return INVALID("a quote is not closed");
        if (open && starts_with(at, open->close)) {
            at += strlen(open->close);
            open = NULL;
        } else if (!open && (open = quote_at(at))) {
            at += strlen(open->open);
        } else if (!literal && (*at == '$' || *at == '`')) {
            return INVALID("nothing is expanded in a profile: write the value out, or put it in "
                           "single quotes to keep the %c",
                           *at);
        } else if (!open && *at == '\\' && !at[1]) {
            return INVALID("a value must stand on one line");
        } else {
            at += !literal && *at == '\\' && at[1] && (!open || strchr("\"\\$`", at[1]));
            *value++ = *at++;
        }
    }
    *value = '\0';
    *cursor = at;
    return PUMICE_OK;
}

static bool starts_assignment(const char *at)
{
    return name_length(at) && *skip_blanks(at + name_length(at)) == '=';
}

static pumice_status read_line(struct region *region, const char *at, char *room,
                               assignments *profile)
{
    const char *name = NULL;
    while (*(at = skip_blanks(at)) && *at != '#') {
        if (*at == ';') {
            at++;
            name = NULL;
            continue;
        }
        at = skip_keyword(skip_keyword(at, "export"), "declare -x");
        if (!starts_assignment(at))
            return name ? INVALID("the value of %s has a space, so it needs quotes", name)
                        : INVALID("expected NAME=value");
        name = region_print(region, "%.*s", (int)name_length(at), at);
        at = skip_blanks(at + name_length(at)) + 1;

        /* After "NAME= " comes the value, unless it is a comment or the next assignment. */
        const char *after = skip_blanks(at);
        if (*after != '#' && !starts_assignment(after))
            at = after;
        TRY(read_value(&at, room));
        assign(region, profile, name, region_copy(region, room));
        if (profile->count > MOST_ASSIGNMENTS)
            return INVALID("a profile may set %d variables", MOST_ASSIGNMENTS);
    }
    return PUMICE_OK;
}

/* The heading is optional, so that a shell's own file of exports will do. */
static long stated_version(const char *text)
{
    while (*(text = skip_blanks(text)) == '\n')
        text++;
    return starts_with(text, HEADING) ? strtol(text + strlen(HEADING), NULL, 10) : 0;
}

pumice_status profile_read(struct region *region, const char *path, assignments *profile)
{
    char *text;
    TRY(read_as_text(region, path, &text));
    if (stated_version(text) > VERSION)
        return FAILURE(PUMICE_UNSUPPORTED, "the profile %s has version %ld, and Pumice %s reads %d",
                       path, stated_version(text), PUMICE_VERSION, VERSION);
    char *room = region_allocate(region, strlen(text) + 1);
    if (!room)
        return OUT_OF_HOST_MEMORY();
    *profile = (assignments){0};
    const char *line; /* which no message repeats, since it may hold a password */
    for (int number = 1; (line = strsep(&text, "\n")); number++)
        if (read_line(region, line, room, profile) != PUMICE_OK)
            return FAILURE(PUMICE_FILE_ERROR, "%s, line %d: %s", path, number, pumice_last_error());
    return region_status(region);
}

pumice_status profile_may_replace(const char *path)
{
    TRY(new_file_check(path, NULL));
    struct region region = {0};
    char *text;
    bool is_foreign =
        path_has_contents(path) && (read_as_text(&region, path, &text) || !stated_version(text));
    region_free(&region);
    return is_foreign ? refuse_to_replace(path, "a profile that Pumice wrote") : PUMICE_OK;
}

pumice_status profile_write(const char *path, strings comments, assignments profile)
{
    struct new_file file;
    struct region region = {0};
    TRY(new_file_open(path, NULL, &file));
    fprintf(file.stream, HEADING "%d\n", VERSION);
    FOR_EACH (comment, comments) {
        fputs("# ", file.stream);
        for (const char *at = *comment; *at; at++)
            fputc((unsigned char)*at < ' ' ? ' ' : *at, file.stream);
        fputc('\n', file.stream);
    }
    FOR_EACH (item, profile)
        fprintf(file.stream, "%s=%s\n", item->name, shell_word(&region, item->value));
    region_free(&region);
    if (region.exhausted) {
        new_file_discard(&file);
        return OUT_OF_HOST_MEMORY();
    }
    return new_file_commit(&file);
}
