/* Clang's offload bundles, plain and compressed, and the offload binaries of its newer driver.
 *
 * A bundle is a magic string, a count, and for each entry an offset, a size and an id; the code
 * follows. A compressed one is a header and then such a bundle as one zlib or zstd stream, so its
 * table is known after the first block. */
#include <stdio.h>
#include <zlib.h>
#include <zstd.h>

#include "diagnose/binaries/reader.h"

#define LARGEST_UNPACKED (UINT64_C(16) << 30)
#define UNPACKED_BY_DEFAULT (UINT64_C(64) << 20)

enum { MOST_ENTRIES = 1024, LONGEST_ID = 255, CHUNK = 16 * 1024 };
enum method { METHOD_ZLIB, METHOD_ZSTD, METHOD_NONE };

/* A bundle's bytes, in order. */
struct stream {
    struct span source;
    enum method method;
    uint64_t size;     /* unpacked; of a plain bundle, the most it can be */
    uint64_t given;    /* of those */
    uint64_t consumed; /* of the source */
    bool ended;
    ZSTD_DCtx *zstd;
    z_stream zlib;
    ZSTD_inBuffer input;
    unsigned char *chunk; /* for the input, and after it one for output that is not wanted */
};

static pumice_status does_not_unpack(const struct stream *stream, const char *why)
{
    return DAMAGED("the compressed data at byte %" PRIu64 " does not unpack: %s",
                   stream->source.start, why);
}

static pumice_status unpack_step(struct stream *stream, ZSTD_outBuffer *output)
{
    ZSTD_inBuffer *input = &stream->input;
    if (stream->method == METHOD_ZSTD) {
        size_t result = ZSTD_decompressStream(stream->zstd, output, input);
        stream->ended = result == 0;
        return ZSTD_isError(result) ? does_not_unpack(stream, ZSTD_getErrorName(result))
                                    : PUMICE_OK;
    }
    z_stream *zlib = &stream->zlib;
    zlib->next_in = stream->chunk + input->pos;
    zlib->avail_in = (uInt)(input->size - input->pos);
    zlib->next_out = (Bytef *)output->dst + output->pos;
    zlib->avail_out = (uInt)(output->size - output->pos);
    int result = inflate(zlib, Z_NO_FLUSH);
    input->pos = input->size - zlib->avail_in;
    output->pos = output->size - zlib->avail_out;
    stream->ended = result == Z_STREAM_END;
    bool well = result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR;
    return well ? PUMICE_OK : does_not_unpack(stream, zlib->msg ? zlib->msg : zError(result));
}

/* Fills the output, unless the stream ends first. */
static pumice_status unpack(struct stream *stream, ZSTD_outBuffer *output)
{
    ZSTD_inBuffer *input = &stream->input;
    while (output->pos < output->size && !stream->ended) {
        if (input->pos == input->size) {
            *input =
                (ZSTD_inBuffer){stream->chunk, MIN(CHUNK, stream->source.bytes - stream->consumed)};
            TRY(span_read(stream->source, stream->consumed, stream->chunk, input->size, "data"));
        }
        size_t taken = input->pos, made = output->pos;
        TRY(unpack_step(stream, output));
        stream->consumed += input->pos - taken;
        if (input->pos == taken && output->pos == made && !stream->ended)
            return does_not_unpack(stream, "it is cut short");
    }
    stream->given += output->pos;
    return stream->given > stream->size ? does_not_unpack(stream, "it is longer than stated")
                                        : PUMICE_OK;
}

static pumice_status stream_read(struct stream *stream, void *data, size_t bytes)
{
    if (stream->method == METHOD_NONE) {
        stream->given += bytes;
        return span_read(stream->source, stream->given - bytes, data, bytes, "a bundle's table");
    }
    ZSTD_outBuffer output = {data, bytes};
    TRY(unpack(stream, &output));
    return output.pos == bytes ? PUMICE_OK : does_not_unpack(stream, "it ends within its table");
}

/* No size is stored, so the bundle ends where its last entry does. */
static pumice_status read_table(struct reader *reader, struct stream *stream, uint64_t *end)
{
    uint64_t at = stream->source.start, count;
    char magic[sizeof OFFLOAD_MAGIC - 1];
    TRY(stream_read(stream, magic, sizeof magic));
    if (memcmp(magic, OFFLOAD_MAGIC, sizeof magic) != 0)
        return DAMAGED("there should be an offload bundle at byte %" PRIu64, at);
    TRY(stream_read(stream, &count, sizeof count));
    if (count > MOST_ENTRIES)
        return DAMAGED("the bundle at byte %" PRIu64 " claims %" PRIu64 " entries", at, count);
    *end = stream->given;
    for (uint64_t i = 0; i < count; i++) {
        struct {
            uint64_t offset, bytes, id_bytes;
        } entry;
        char id[LONGEST_ID + 1] = "";
        TRY(stream_read(stream, &entry, sizeof entry));
        if (entry.id_bytes > LONGEST_ID)
            return DAMAGED("the bundle at byte %" PRIu64 " claims an id of %" PRIu64 " bytes", at,
                           entry.id_bytes);
        TRY(stream_read(stream, id, entry.id_bytes));
        if (entry.bytes &&
            (entry.offset > stream->size || entry.bytes > stream->size - entry.offset))
            return DAMAGED("the bundle at byte %" PRIu64 " is cut short: entry %" PRIu64
                           " needs %" PRIu64 " bytes at %" PRIu64 ", of %" PRIu64,
                           at, i, entry.bytes, entry.offset, stream->size);
        TRY(add_offload_id(reader, id));
        *end = MAX(*end, MAX(stream->given, entry.bytes ? entry.offset + entry.bytes : 0));
    }
    return PUMICE_OK;
}

static pumice_status unpack_rest(struct stream *stream)
{
    while (!stream->ended)
        TRY(unpack(stream, &(ZSTD_outBuffer){stream->chunk + CHUNK, CHUNK}));
    return stream->given == stream->size ? PUMICE_OK
                                         : does_not_unpack(stream, "it is shorter than stated");
}

/* The length of a zstd frame, from the headers of its blocks (RFC 8878, section 3.1.1). */
static pumice_status measure_frame(struct span span, uint64_t *bytes)
{
    static const char what[] = "a compressed bundle";
    unsigned char flags, header[3];
    TRY(span_read(span, 4, &flags, 1, what));
    unsigned one_segment = flags >> 5 & 1U, size_field = flags >> 6U;
    uint64_t at = 6 - one_segment + (1U << (flags & 3U)) / 2;
    at += size_field ? 1U << size_field : one_segment;
    for (uint64_t block = 0; !(block & 1);) {
        TRY(span_read(span, at, header, sizeof header, what));
        block = load_integer(header, 0, sizeof header);
        bool repeats_a_byte = (block >> 1 & 3) == 1;
        if (!block)
            return DAMAGED("the compressed data at byte %" PRIu64 " runs into zeros", span.start);
        at += sizeof header + (repeats_a_byte ? 1 : block >> 3);
    }
    *bytes = at + (flags & 4 ? 4 : 0);
    return span_part(span, 0, *bytes, what, &span);
}

/* Version 1 stores no packed size, so `*packed` must be found. */
static pumice_status read_stream(struct reader *reader, struct stream *stream, uint64_t *packed)
{
    uint64_t end;
    TRY(read_table(reader, stream, &end));
    enum depth depth = reader->options.depth;
    bool affordable =
        depth == DEPTH_TABLES && reader->unpacked + stream->size <= UNPACKED_BY_DEFAULT;
    if (depth != DEPTH_ALL && !affordable && (*packed || stream->method == METHOD_ZSTD))
        return *packed ? PUMICE_OK : measure_frame(stream->source, packed);
    reader->unpacked += stream->size;
    TRY(unpack_rest(stream));
    if (!*packed)
        *packed = stream->consumed;
    return PUMICE_OK;
}

static pumice_status start_stream(struct reader *reader, struct stream *stream)
{
    if (!reader->chunks && !(reader->chunks = region_allocate(&reader->scratch, 2 * (size_t)CHUNK)))
        return OUT_OF_HOST_MEMORY();
    stream->chunk = reader->chunks;
    if (stream->method == METHOD_ZLIB)
        return inflateInit(&stream->zlib) == Z_OK ? PUMICE_OK : OUT_OF_HOST_MEMORY();
    struct unpacker *unpacker = reader->options.unpacker;
    if (!unpacker->zstd && !(unpacker->zstd = ZSTD_createDCtx()))
        return OUT_OF_HOST_MEMORY();
    stream->zstd = unpacker->zstd;
    ZSTD_DCtx_reset(stream->zstd, ZSTD_reset_session_only);
    return PUMICE_OK;
}

static pumice_status read_compressed(struct reader *reader, struct span span, uint64_t *bytes)
{
    static const char what[] = "a compressed bundle";
    static const struct {
        size_t header, total_bytes, size_at, size_bytes;
    } layouts[] = {[1] = {20, 0, 8, 4}, [2] = {24, 4, 12, 4}, [3] = {32, 8, 16, 8}};

    unsigned char header[32];
    TRY(span_read(span, 0, header, 8, what));
    unsigned version = (unsigned)load_integer(header, 4, 2);
    unsigned method = (unsigned)load_integer(header, 6, 2);
    if (version < 1 || version > 3 || method > METHOD_ZSTD)
        return FAILURE(PUMICE_UNSUPPORTED,
                       "the compressed bundle at byte %" PRIu64 " has version %u and method %u; "
                       "Pumice reads versions 1 to 3, with zlib (0) or zstd (1)",
                       span.start, version, method);
    size_t header_bytes = layouts[version].header;
    TRY(span_read(span, 0, header, header_bytes, what));
    uint64_t total =
        version == 1 ? span.bytes : load_integer(header, 8, layouts[version].total_bytes);
    struct stream stream = {
        .method = (enum method)method,
        .size = load_integer(header, layouts[version].size_at, layouts[version].size_bytes),
    };
    if (total <= header_bytes)
        return DAMAGED("the compressed bundle at byte %" PRIu64 " holds no data", span.start);
    if (stream.size > LARGEST_UNPACKED)
        return TOO_LARGE("the bundle at byte %" PRIu64 " unpacks to %" PRIu64
                         " bytes, and the limit is 16 GiB",
                         span.start, stream.size);
    TRY(span_part(span, header_bytes, total - header_bytes, what, &stream.source));
    TRY(start_stream(reader, &stream));
    uint64_t packed = version == 1 ? 0 : stream.source.bytes;
    pumice_status status = read_stream(reader, &stream, &packed);
    if (method == METHOD_ZLIB)
        inflateEnd(&stream.zlib);
    *bytes = header_bytes + packed;
    return status;
}

pumice_status read_offload_bundle(struct reader *reader, struct span span, uint64_t *bytes)
{
    if (span_starts_with(span, "CCOB"))
        return read_compressed(reader, span, bytes);
    struct stream stream = {.source = span, .method = METHOD_NONE, .size = span.bytes};
    return read_table(reader, &stream, bytes);
}

/* ---- Offload binaries: an image, with a table of strings that names its target ---- */

static const char offload_binary[] = "an offload binary";

static pumice_status read_string(struct span span, uint64_t at, char text[LONGEST_TARGET + 2])
{
    size_t bytes = at < span.bytes ? MIN(span.bytes - at, LONGEST_TARGET + 1) : 1;
    text[bytes] = '\0';
    return span_read(span, at, text, bytes, offload_binary);
}

pumice_status read_offload_binary(struct reader *reader, struct span span, uint64_t *bytes)
{
    struct {
        uint32_t magic, version;
        uint64_t bytes, entry_at, entry_bytes;
    } header;
    struct {
        uint64_t kinds, strings_at, string_count, image_at, image_bytes;
    } entry;
    TRY(span_read(span, 0, &header, sizeof header, offload_binary));
    if (header.magic != 0xad10ff10 || header.bytes < sizeof header)
        return DAMAGED("there should be an offload binary at byte %" PRIu64, span.start);
    if (header.version != 1)
        return FAILURE(PUMICE_UNSUPPORTED,
                       "an offload binary has version %" PRIu32 ", and Pumice reads 1",
                       header.version);
    TRY(span_part(span, 0, header.bytes, offload_binary, &span));
    TRY(span_read(span, header.entry_at, &entry, sizeof entry, offload_binary));
    if (entry.string_count > MOST_ENTRIES)
        return DAMAGED("an offload binary claims %" PRIu64 " strings", entry.string_count);
    for (uint64_t i = 0; i < entry.string_count; i++) {
        uint64_t pair[2];
        char key[LONGEST_TARGET + 2], value[LONGEST_TARGET + 2];
        TRY(span_read(span, entry.strings_at + i * sizeof pair, pair, sizeof pair, offload_binary));
        TRY(read_string(span, pair[0], key));
        TRY(read_string(span, pair[1], value));
        if (strcmp(key, "arch") == 0 && *value && strcmp(value, "generic") != 0)
            TRY(add_target(reader, value, strlen(value)));
    }
    *bytes = header.bytes;
    return PUMICE_OK;
}
