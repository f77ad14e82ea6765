/* Finding out, at run time, whether this process's MPI takes a vendor's device pointers. */
#pragma once

#include "pumice/mpi.h"

struct verdict {
    pumice_mpi_awareness awareness;
    char reason[256];
};

struct verdict awareness_detect(pumice_backend backend);
