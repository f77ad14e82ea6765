/* Fuzzes the bundle reader. Inputs get a right magic, size and checksum, to reach what lies behind.
 */
#include <stdlib.h>
#include <string.h>

#include "base/bundle.h"

static void use_images(const struct bundle *bundle)
{
    static const char *const chips[] = {"gfx90a:sramecc+:xnack-", "gfx1154", "sm_90"};
    for (int i = 0; i < 3; i++)
        bundle_choose(bundle, chips[i], true);
    for (int i = 0; i < bundle->header.image_count; i++) {
        char *code;
        size_t bytes;
        if (bundle_unpack(bundle, i, &code, &bytes) == PUMICE_OK)
            free(code);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    struct bundle bundle;
    struct bundle_header header;
    bundle_open(input, size, &bundle);
    unsigned char *data = size >= sizeof header ? malloc(size) : NULL;
    if (!data)
        return 0;
    memcpy(data, input, size);
    memcpy(&header, data, sizeof header);
    memcpy(header.magic, BUNDLE_MAGIC, sizeof header.magic);
    header.version = BUNDLE_VERSION;
    header.bytes = size;
    header.block_threads &= 0x7c0;
    header.kernel_count %= 8;
    header.image_count %= 8;
    memcpy(data, &header, sizeof header);
    header.checksum = bundle_checksum(data, size);
    memcpy(data, &header, sizeof header);

    if (bundle_open(data, size, &bundle) == PUMICE_OK)
        use_images(&bundle);
    free(data);
    return 0;
}
