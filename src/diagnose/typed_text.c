#include "diagnose/typed_text.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

static char *put_utf8(char *out, uint32_t code)
{
    int extra = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(extra ? (0xff80U >> extra & 0xff) | code >> 6 * extra : code);
    while (extra--)
        *out++ = (char)(0x80 | (code >> 6 * extra & 0x3f));
    return out;
}

/* PowerShell's > writes UTF-16. */
static size_t from_utf16(const unsigned char *data, size_t bytes, char *out)
{
    size_t high = data[0] == 0xff;
    char *end = out;
    for (size_t at = 2; at + 1 < bytes; at += 2) {
        uint32_t code = (uint32_t)data[at + high] << 8 | data[at + 1 - high];
        if (code >> 10 == 0x36 && at + 3 < bytes) {
            at += 2;
            code = 0x10000 +
                   ((code & 0x3ff) << 10 | (data[at + high] & 3U) << 8 | data[at + 1 - high]);
        }
        end = put_utf8(end, code);
    }
    return (size_t)(end - out);
}

/* Reads up to `room` bytes, and leaves a NUL after them. The file may be a pipe, as in
 * --profile <(...), so its size is unknown. */
static char *read_bytes(struct region *region, int descriptor, size_t room, size_t *bytes)
{
    char *data = NULL;
    *bytes = 0;
    for (size_t held = 0; *bytes < room;) {
        if (*bytes == held) {
            held = MIN(MAX(8 * held, (size_t)(16 * KIB)), room);
            char *grown = region_allocate(region, held + 1);
            if (!grown)
                return NULL;
            data = data ? memcpy(grown, data, *bytes) : grown;
        }
        ssize_t got = read(descriptor, data + *bytes, held - *bytes);
        if (got <= 0)
            return got ? NULL : data;
        *bytes += (size_t)got;
    }
    return data;
}

pumice_status typed_text_read(struct region *region, const char *path, const char *what,
                              int most_mib, bool nul_is_blank, char **text)
{
    bool is_input = same_text(path, "-");
    size_t bytes, most = (size_t)(most_mib * MIB);
    int descriptor = is_input ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
    char *data = descriptor < 0 ? NULL : read_bytes(region, descriptor, most + 1, &bytes);
    if (!data)
        set_message("cannot read the %s %s: %m", what, path);
    if (descriptor >= 0 && !is_input)
        close(descriptor);
    if (!data)
        return PUMICE_FILE_ERROR;
    if (bytes > most)
        return FAILURE(PUMICE_FILE_ERROR, "%s is over %d MiB, which is too large for a %s", path,
                       most_mib, what);
    *text = data;
    if (starts_with(data, "\xff\xfe") || starts_with(data, "\xfe\xff")) {
        if (!(*text = region_allocate(region, 2 * bytes)))
            return OUT_OF_HOST_MEMORY();
        bytes = from_utf16((const unsigned char *)data, bytes, *text);
    }
    if (!nul_is_blank && strlen(*text) != bytes)
        return FAILURE(PUMICE_FILE_ERROR, "%s is no %s: it is not text", path, what);

    char *end = *text;
    for (const char *at = *text; at < *text + bytes; at++)
        if (*at != '\r' || at[1] != '\n')
            *end++ = (char)(*at == '\r' ? '\n' : *at ? *at : ' ');
    *end = '\0';
    return PUMICE_OK;
}

size_t blank_length(const char *at)
{
    static const char *const blanks[] = {" ",        "\t",           "\xef\xbb\xbf",
                                         "\xc2\xa0", "\xe2\x80\x8b", "\x1a"};
    for (int i = 0; i < COUNT_OF(blanks); i++)
        if (starts_with(at, blanks[i]))
            return strlen(blanks[i]);
    return 0;
}

const char *skip_blanks(const char *at)
{
    while (blank_length(at))
        at += blank_length(at);
    return at;
}

/* Where the escape sequence ends whose ESC is just before `at` (ECMA-48, sections 5.3 to 5.6). */
static const char *skip_escape(const char *at)
{
    if (*at == ']') { /* a title or a link, ended by BEL or by another sequence */
        at += strcspn(at, "\a\033\n");
        return at + (*at == '\a');
    }
    char last_within = *at == '[' ? '?' : '/';
    for (at += *at == '['; *at >= ' ' && *at <= last_within;)
        at++;
    return at + (*at >= '0' && *at <= '~');
}

void strip_colours(char *text)
{
    char *out = text;
    for (const char *at = text; *at;) {
        char next = *at++;
        if (next == '\033')
            at = skip_escape(at);
        else
            *out++ = iscntrl((unsigned char)next) && next != '\t' ? ' ' : next;
    }
    *out = '\0';
}
