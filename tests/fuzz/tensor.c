/* Fuzzes the tensor readers. An input is tried as it is, and as the header of each format, followed
 * by as many bytes of data as its first byte says. It is also tried as a zip archive. */
#include <stdlib.h>
#include <string.h>

#include "io/safetensors.h"

static void try_file(const unsigned char *data, size_t bytes)
{
    struct safetensors file = {.input = {.bytes = (int64_t)bytes, .data = data}};
    bool is_safetensors = safetensors_read(&file) == PUMICE_OK;
    for (int named = 0; named < 2; named++) {
        struct tensor tensor = {0};
        pumice_status status = is_safetensors ? safetensors_take(&file, named ? "a" : NULL, &tensor)
                                              : npy_parse(data, bytes, &tensor);
        if (status == PUMICE_OK) {
            file.input = tensor.file; /* for the second turn */
            tensor_convert(&tensor, named ? PUMICE_F16 : tensor_type(&tensor));
        }
        tensor_close(&tensor);
    }
    safetensors_close(&file);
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

/* The input is both the members and the directory, whose start its first byte gives. */
static void try_archive(const uint8_t *input, size_t size)
{
    const unsigned char end[22] = {'P', 'K', 5, 6, [10] = 1, [16] = input[0]};
    unsigned char *data = malloc(size + sizeof end);
    if (!data)
        return;
    memcpy(data, input, size);
    memcpy(data + size, end, sizeof end);
    struct tensor tensor = {0};
    npz_parse(&(struct input_file){.bytes = (int64_t)(size + sizeof end), .data = data}, NULL,
              &tensor);
    tensor_close(&tensor);
    free(data);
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
    try_archive(input, size);
    return 0;
}
