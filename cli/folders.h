/* Where the rest of Pumice lies, as seen from the running command. */
#pragma once

#include <limits.h>

#include "base/status.h"

/* Each looks where the build was told to install, and else in `lib` or `include` beside the
 * command's own folder, as in the build tree. The folder given may not exist. */
pumice_status library_folder(char folder[PATH_MAX]);
pumice_status header_folder(char folder[PATH_MAX]);
