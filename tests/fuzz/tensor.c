/* Fuzzes the tensor readers. An input is tried as it is, and as the header of each format, followed
 * by as many bytes of data as its first byte says. */
#include <stdlib.h>
#include <string.h>

#include "io/tensor.h"

static void try_file(const unsigned char *data, size_t bytes)
{
    struct tensor tensor;
    for (int named = 0; named < 2; named++)
        if (tensor_parse(data, bytes, named ? "a" : NULL, &tensor) == PUMICE_OK) {
            tensor_convert(&tensor, named ? PUMICE_F16 : tensor_type(&tensor));
            tensor_close(&tensor);
        }
}

static void try_header(const void *lead, size_t lead_bytes, const uint8_t *input, size_t size)
{
    size_t bytes = lead_bytes + size - 1 + input[0];
    unsigned char *file = malloc(bytes);
    if (!file)
        return;
    memset(file, 0x81, bytes);
    memcpy(file, lead, lead_bytes);
    memcpy(file + lead_bytes, input + 1, size - 1);
    try_file(file, bytes);
    free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    try_file(input, size);
    if (size == 0)
        return 0;
    uint64_t length = size - 1;
    const unsigned char npy[] = {
        0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, (uint8_t)length, (uint8_t)(length >> 8)};
    try_header(npy, sizeof npy, input, size);
    try_header(&length, sizeof length, input, size);
    return 0;
}
