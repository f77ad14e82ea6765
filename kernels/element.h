/* Element types, in kernels that are compiled for one of them. */
#pragma once

#include <pumice/detail/type_table.h>
#include <pumice/kernel.h>

/* Ends a chain of tests on a constant type. If the chain can get this far, the kernel fails to
 * compile. */
__attribute__((error("this kernel does not handle its element type"))) void unhandled_type(void);
