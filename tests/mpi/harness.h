/* What the programs that run under mpirun share. A failed check ends the whole job, since the other
 * ranks would wait for the failed one. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "pumice/mpi.h"
#include "pumice/pumice.h"
#include "tests/standin/standin.h"

extern int rank, ranks;
extern pumice_device *device;
extern pumice_queue *queue;
extern struct standin *standin; /* NULL unless the device is the stand-in's */

__attribute__((noreturn)) void give_up(const char *check, const char *file, int line);

#define CHECK(condition) ((condition) ? (void)0 : give_up(#condition, __FILE__, __LINE__))
#define OK(call) CHECK((call) == PUMICE_OK)
#define FAILS(status, part, call) CHECK((call) == (status) && strstr(pumice_last_error(), part))

/* A function of the library that $STANDIN_LIBRARY names, or NULL. */
void *standin_function(const char *name);

pumice_mpi_comm *comm_with(pumice_mpi_options options);
pumice_mpi_info info_of(const pumice_mpi_comm *comm);

struct test {
    const char *name;
    void (*run)(void);
};

/* Runs the tests that the arguments name, and prints "passed: NAME" for each. */
int run_tests(int argc, char **argv, const struct test *tests, int count);
