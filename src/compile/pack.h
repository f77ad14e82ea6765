/* Writing a bundle. */
#pragma once

#include "base/bundle.h"

struct image_source {
    char target[sizeof((struct bundle_image *)0)->target];
    char *code;
    size_t bytes;
};

struct bundle_source {
    int block_threads, kernel_count, image_count;
    struct bundle_kernel kernels[BUNDLE_MOST_KERNELS];
    struct image_source images[BUNDLE_MOST_IMAGES];
};

/* Checks that a bundle may be written there, before the work of compiling it. */
pumice_status bundle_check_destination(const char *path);

pumice_status bundle_write(const struct bundle_source *source, const char *path);
