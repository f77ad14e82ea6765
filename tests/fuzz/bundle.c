/* Fuzzes the bundle reader. Inputs get a right magic, size and checksum, to reach what lies behind.
 */
#include <stdlib.h>
#include <string.h>

#include "base/bundle.h"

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

    static const char *const chips[] = {"gfx90a:sramecc+:xnack-", "gfx1154", "sm_90"};
    for (int i = 0; i < 3 && bundle_open(data, size, &bundle) == PUMICE_OK; i++) {
        int image = bundle_choose(&bundle, chips[i], true);
        char *code;
        size_t bytes;
        if (image >= 0 && bundle_unpack(&bundle, image, &code, &bytes) == PUMICE_OK)
            free(code);
    }
    free(data);
    return 0;
}
