/* For the tests that run against the stand-in driver, as CUDA or as HIP. */
#pragma once

#include "tests/c/support.h"
#include "tests/standin/standin.h"

extern struct standin *standin;
extern pumice_device *second_device;

/* Points Pumice at the stand-in, with two GPUs of the backend named in argv[1], and opens them. */
void use_standin(int argc, char **argv);

/* The same, with two GPUs of each vendor in the form of $STANDIN_GPUS. */
void use_standin_as(int argc, char **argv, const char *nvidia, const char *amd);

/* A function that the stand-in exports, such as a driver call, by its CUDA and its HIP name. */
void *standin_function(const char *cuda, const char *hip);

int take_hips_last_error(void);

/* Puts the controls back, and checks that the test misused nothing, and left nothing behind. */
int check_standin(void **state);
#define STANDIN_TEST(function) cmocka_unit_test_teardown(function, check_standin)

pumice_queue *queue_with(pumice_device *on, pumice_queue_options options);
