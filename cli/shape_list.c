#include "cli/shape_list.h"

#include <ctype.h>
#include <string.h>

#include "diagnose/typed_text.h"
#include "ops/gemm/tuning.h"

enum { LARGEST_LIST_MIB = 256 };

static void plain_blanks(char *line)
{
    for (; *line; line++)
        if (*line != '\t')
            memset(line, ' ', blank_length(line));
}

/* Where a line's next shape starts: at a number that follows a word, and not an x or an =. */
static char *next_shape(char *line)
{
    for (char *at = line, *last = NULL; *at; at++) {
        bool parted = last && last + 1 < at;
        if (parted && isdigit((unsigned char)*at) && !strchr("xX*=\x97", *last))
            return at;
        if (!strchr(" \t,;", *at))
            last = at;
    }
    return NULL;
}

/* In a log, the fields after a shape are the device and the kernel that ran. */
static void drop_log_fields(char *line)
{
    char *tab = strchr(line, '\t');
    if (tab &&
        (starts_with(tab, "\tcpu") || starts_with(tab, "\tcuda") || starts_with(tab, "\thip")))
        *tab = '\0';
}

static pumice_status read_line(char *line, shape_taker *take, void *context)
{
    line[strcspn(line, "#")] = '\0';
    plain_blanks(line);
    line += strspn(line, " \t");
    drop_log_fields(line);
    for (char *end = line + strlen(line); end > line && strchr(" \t", end[-1]);)
        *--end = '\0';
    if (strcmp(line, SHAPE_LOG_HEADER) == 0)
        return PUMICE_OK;
    if (strncmp(line, SHAPE_LOG_HEADER, strcspn(SHAPE_LOG_HEADER, " ")) == 0)
        return FAILURE(PUMICE_UNSUPPORTED, "the format is \"%s\", and Pumice %s reads \"%s\"", line,
                       PUMICE_VERSION, SHAPE_LOG_HEADER);
    for (char *next; line && *line; line = next) {
        if ((next = next_shape(line)))
            next[-1] = '\0';
        TRY(take(context, line));
    }
    return PUMICE_OK;
}

pumice_status shape_list_read(const char *path, shape_taker *take, void *context)
{
    struct region region = {0};
    char *text, *line;
    pumice_status status =
        typed_text_read(&region, path, "list of shapes", LARGEST_LIST_MIB, false, &text);
    for (long number = 1; status == PUMICE_OK && (line = strsep(&text, "\n")); number++)
        status = WITH_CONTEXT(read_line(line, take, context), "%s, line %ld", path, number);
    region_free(&region);
    return status;
}
