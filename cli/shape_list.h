/* Files of shapes for `pumice tune gemm`: the library's logs, and lists that people wrote. */
#pragma once

#include "base/status.h"

typedef pumice_status shape_taker(void *context, const char *shape);

/* Gives each shape's text to `take`. A failure's message gets the file and the line. */
pumice_status shape_list_read(const char *path, shape_taker *take, void *context);
