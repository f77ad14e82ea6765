/* The cache of GEMM's choices, and groups in the log and in the tuning file. */
#include <pthread.h>
#include <unistd.h>

#include "ops/gemm/choice_cache.h"
#include "ops/gemm/tuning.h"
#include "tests/c/support.h"

static struct choice_key key_of(int64_t m, int64_t n)
{
    return choice_key(&(struct gemm_call){queue}, &(struct gemm_shape){m, n, 4096, 1, PUMICE_BF16});
}

/* The splits stand for the key, so that a wrong answer shows. */
static struct gemm_choice choice_for(int64_t m)
{
    return (struct gemm_choice){(const struct gemm_kernel *)gemm_kernels().first + m % 3, (int)m};
}

/* As a server's are: a few layers, at every number of tokens. */
static void thousands_of_shapes_are_kept(void **state)
{
    enum { LAYERS = 4, TOKENS = 500 };
    int found = 0;
    for (int round = 0; round < 2; round++)
        for (int64_t i = 0; i < (int64_t)LAYERS * TOKENS; i++) {
            struct choice_key key = key_of(i / LAYERS, 1024 << i % LAYERS);
            struct gemm_choice choice;
            if (choice_cache_find(&key, &choice))
                found += choice.splits == i / LAYERS;
            else
                choice_cache_add(&key, choice_for(i / LAYERS));
        }
    assert_in_range(found, LAYERS * TOKENS - 10, LAYERS * TOKENS);
}

static void *churn(void *wrong)
{
    for (int64_t i = 0; i < 200000 / SLOWDOWN; i++) {
        int64_t m = i * 7919 % 20011;
        struct choice_key key = key_of(m, 7);
        struct gemm_choice choice;
        if (!choice_cache_find(&key, &choice))
            choice_cache_add(&key, choice_for(m));
        else if (choice.splits != m || choice.kernel != choice_for(m).kernel)
            ++*(int *)wrong;
    }
    return NULL;
}

static void threads_that_overfill_it_get_only_their_own_choices(void **state)
{
    enum { THREADS = 3 };
    pthread_t threads[THREADS];
    int wrong[THREADS] = {0};
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, churn, &wrong[i]), 0);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(wrong[i], 0);
    }
}

#define GROUPS_SHAPE "8x4x12,f64,NN,groups=2,mean=5x4x8"

static void groups_are_logged_and_follow_the_tuning_file(void **state)
{
    static const double zeros[8 * 12];
    char log[PATH_MAX], tuning[PATH_MAX], text[512] = "";
    snprintf(log, sizeof log, "%s.%d", beside_program("shapes"), getpid());
    snprintf(tuning, sizeof tuning, "%s.%d", beside_program("tuning"), getpid());
    setenv("PUMICE_GEMM_LOG", log, true);
    setenv("PUMICE_GEMM_TUNING", tuning, true);
    struct tuned line = {.choice = "reference"};
    OK(shape_read(GROUPS_SHAPE, &line.shape));
    OK(tuning_merge(tuning, device, &line, 1));

    pumice_gemm_group groups[] = {{sizeof *groups, 8, 4, 12},
                                  {sizeof *groups, 2, 4, 3, .c_offset = 32}};
    pumice_gemm_params params = {
        sizeof params,         .type = PUMICE_F64, .a = ON_DEVICE(zeros), .b = ON_DEVICE(zeros),
        .c = ON_DEVICE(zeros), .groups = groups,   .group_count = 2};
    OK(pumice_gemm(queue, &params));
    OK(pumice_gemm(queue, &params));
    FILE *file = must_open(log, "r");
    assert_true(fread(text, 1, sizeof text - 1, file) > 0);
    fclose(file);
    unlink(log);
    unlink(tuning);
    strncat(tuning, ".lock", sizeof tuning - strlen(tuning) - 1);
    unlink(tuning);
    assert_string_equal(text, SHAPE_LOG_HEADER "\n" GROUPS_SHAPE "\tcpu\treference\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(thousands_of_shapes_are_kept),
        DEVICE_TEST(threads_that_overfill_it_get_only_their_own_choices),
        DEVICE_TEST(groups_are_logged_and_follow_the_tuning_file),
    };
    setenv("PUMICE_DEVICE", "cpu", true);
    return run_on_devices(tests, COUNT_OF(tests));
}
