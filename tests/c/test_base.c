/* Number formats, settings, the thread pool and files. */
#include <fcntl.h>
#include <fenv.h>
#include <float.h>
#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <dirent.h>
#include <signal.h>

#include "base/cpu_count.h"
#include "base/interruption.h"
#include "base/new_file.h"
#include "base/number.h"
#include "base/pool.h"
#include "base/settings.h"
#include "base/text.h"
#include "tests/c/support.h"

static uint16_t rounded(pumice_type type, double value)
{
    uint16_t bits;
    element_set(&bits, type, 0, value);
    return bits;
}

/* Each finite half is what its fields say, and each midpoint goes to the even neighbour. */
static void check_format(pumice_type type, int fraction_bits, int bias, uint16_t infinity)
{
    for (uint16_t bits = 0; bits < infinity; bits++) {
        int exponent = bits >> fraction_bits, fraction = bits & ((1 << fraction_bits) - 1);
        double step = ldexp(1, MAX(exponent, 1) - bias - fraction_bits);
        double value = (fraction + (exponent ? 1 << fraction_bits : 0)) * step,
               middle = value + step / 2;
        assert_true(element_get(&bits, type, 0) == value);
        assert_int_equal(rounded(type, -value), bits | 0x8000);
        assert_int_equal(rounded(type, nextafter(middle, 0)), bits);
        assert_int_equal(rounded(type, middle), bits + bits % 2);
        assert_int_equal(rounded(type, nextafter(middle, INFINITY)), bits + 1);
    }
    assert_int_equal(rounded(type, 1e300), infinity);
    assert_true(rounded(type, NAN) % 0x8000 > infinity);
}

static void halves_round_to_nearest_even(void **state)
{
    check_format(PUMICE_F16, 10, 15, 0x7c00);
    check_format(PUMICE_BF16, 7, 127, 0x7f80);
    assert_true(pumice_bf16_from_float(pumice_float_from_bits(0x7f800001)) > 0x7f80);
}

static void sizes_are_read_with_units(void **state)
{
    static const struct {
        const char *text;
        int64_t bytes;
    } good[] = {{"0", 0},           {" 12 ", 12},         {"3k", 3 * KIB}, {"256M", 256 * MIB},
                {"2 GiB", 2 * GIB}, {"1TB\r", KIB * GIB}, {"7B", 7}};
    static const char *const bad[] = {"", "M", "-1", "1.5G", "1 2", "5X", "1Gi", "99999999999T"};
    int64_t bytes;
    for (int i = 0; i < COUNT_OF(good); i++) {
        assert_true(parse_bytes(good[i].text, &bytes));
        assert_int_equal(bytes, good[i].bytes);
    }
    for (int i = 0; i < COUNT_OF(bad); i++)
        assert_false(parse_bytes(bad[i], &bytes));
}

static void any_bytes_make_a_json_string(void **state)
{
    char json[64] = "";
    FILE *out = fmemopen(json, sizeof json, "w");
    write_json_string(out, "a\"\\\n\xc3\xa9\xed\xa0\xe2");
    fclose(out);
    assert_string_equal(json, "\"a\\\"\\\\\\u000a\xc3\xa9\\ufffd\\ufffd\\ufffd\"");
}

/* ---- In a scratch folder ---- */

static char folder[64];

static int enter_folder(void **state)
{
    strcpy(folder, "/tmp/pumice-test-XXXXXX");
    return !mkdtemp(folder) || chdir(folder) != 0;
}

static int remove_folder(void **state)
{
    folder_remove(folder);
    return chdir("/");
}

static void put(const char *path, const char *text)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        char parent[128];
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        mkdir(parent, 0700);
    }
    FILE *file = must_open(path, "w");
    fputs(text, file);
    fclose(file);
}

static int count_entries(const char *path)
{
    int count = -2;
    DIR *listing = opendir(path);
    while (listing && readdir(listing))
        count++;
    if (listing)
        closedir(listing);
    return count;
}

/* The public function has a default case, so no compiler sees a type that it lacks. */
static void the_public_sizes_are_those_of_the_type_table(void **state)
{
    FOR_EACH_TYPE (type)
        assert_int_equal(8 * pumice_type_bytes(type), type_info(type).bits);
}

static void the_tightest_cgroup_quota_counts(void **state)
{
    assert_int_equal(cgroup_cpu_quota(folder), MOST_THREADS);
    put("proc/self/cgroup", "0::/jobs/mine\n");
    put("sys/fs/cgroup/jobs/mine/cpu.max", "max 100000\n");
    assert_int_equal(cgroup_cpu_quota(folder), MOST_THREADS);
    put("sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
    assert_int_equal(cgroup_cpu_quota(folder), 3);

    put("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(cgroup_cpu_quota(folder), MOST_THREADS);
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
    assert_int_equal(cgroup_cpu_quota(folder), 1);
}

static int write_past_the_size_limit(void)
{
    static const char zeros[100000];
    struct new_file file;
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, 1000});
    if (new_file_open("kept", NULL, &file) != PUMICE_OK)
        return 1;
    fwrite(zeros, 1, sizeof zeros, file.stream);
    return new_file_commit(&file) != PUMICE_FILE_ERROR ||
           !strstr(pumice_last_error(), "File too large");
}

static void a_failed_write_leaves_the_old_file(void **state)
{
    char text[16];
    put("kept", "old");
    assert_int_equal(in_child(write_past_the_size_limit), 0);
    assert_true(file_read_text("kept", text, sizeof text));
    assert_string_equal(text, "old");
    assert_int_equal(count_entries("."), 1);
}

static bool lacks_nameless_files; /* as NFS does */

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
int __real_open(const char *path, int flags, mode_t mode);

int __wrap_open(const char *path, int flags, mode_t mode)
{
    if (!lacks_nameless_files || (flags & O_TMPFILE) != O_TMPFILE)
        return __real_open(path, flags, mode);
    errno = EOPNOTSUPP;
    return -1;
}
// NOLINTEND(bugprone-reserved-identifier)

static int be_interrupted_in_a_write(void)
{
    struct new_file file;
    signal(SIGINT, SIG_DFL);
    interruption_catch();
    if (new_file_open("kept", NULL, &file) == PUMICE_OK)
        raise(SIGINT);
    return 0;
}

static void an_interrupted_write_leaves_only_the_old_file(void **state)
{
    for (int lacks = 1; lacks >= 0; lacks--) {
        char text[16];
        struct new_file file;
        lacks_nameless_files = lacks;
        OK(new_file_open("kept", NULL, &file));
        assert_true(file.temporary || !lacks);
        fputs("old", file.stream);
        assert_int_equal(chdir("/"), 0);
        OK(new_file_commit(&file));
        assert_int_equal(chdir(folder), 0);

        assert_int_equal(in_child(be_interrupted_in_a_write), -1);
        assert_true(file_read_text("kept", text, sizeof text));
        assert_string_equal(text, "old");
        assert_int_equal(count_entries("."), 1);
    }
}

/* ---- Threads ---- */

static int count_on_one_core(void)
{
    cpu_set_t one;
    int threads[4];
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    unsetenv("PUMICE_THREADS");
    setenv("OMP_NUM_THREADS", "1,4", 1);
    cpu_count(&threads[0]);
    setenv("OMP_NUM_THREADS", "64", 1);
    sched_setaffinity(0, sizeof one, &one);
    cpu_count(&threads[1]);
    setenv("PUMICE_THREADS", "5", 1);
    cpu_count(&threads[2]);
    setenv("PUMICE_THREADS", "many", 1);
    bool refused = cpu_count(&threads[3]) == PUMICE_INVALID_ARGUMENT &&
                   strstr(pumice_last_error(), "PUMICE_THREADS is \"many\"");
    return !(threads[0] == 1 && threads[1] == 1 && threads[2] == 5 && refused);
}

static void the_thread_count_follows_affinity_and_settings(void **state)
{
    assert_int_equal(in_child(count_on_one_core), 0);
}

static atomic_int_fast64_t task_sum;
static atomic_int indices_taken[4], clashes;

static void add_task(const void *context, int64_t task, int thread_index)
{
    clashes += indices_taken[thread_index]++;
    task_sum += task;
    indices_taken[thread_index]--;
}

static int run_jobs(void)
{
    for (int job = 0; job < 2000; job++) {
        task_sum = 0;
        pool_run(1 + job % 4, 100, add_task, NULL);
        if (task_sum != 4950 || clashes)
            return 1;
    }
    return 0;
}

static void the_pool_starts_late_and_survives_fork(void **state)
{
    int threads, before = count_entries("/proc/self/task");
    setenv("PUMICE_THREADS", "4", 1);
    OK(pool_configure(&threads));
    pool_run(4, 1, add_task, NULL);
    assert_int_equal(count_entries("/proc/self/task"), before);
    assert_int_equal(run_jobs(), 0);
    assert_true(count_entries("/proc/self/task") >= before + 3);
    assert_int_equal(in_child(run_jobs), 0);
}

static void flush_subnormals(void)
{
#if defined(__x86_64__)
    enum { FLUSH_TO_ZERO = 1 << 15 };
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | FLUSH_TO_ZERO);
#else
    enum { FLUSH_TO_ZERO = 1 << 24 };
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(control | FLUSH_TO_ZERO));
#endif
}

static atomic_int arrived, flushed, rounded_up;

/* It waits for the others, so that each of four threads takes one. */
static void observe_mode(const void *context, int64_t task, int thread_index)
{
    for (arrived++; arrived < 4;)
        sched_yield();
    volatile float least_normal = FLT_MIN;
    flushed += least_normal / 2 == 0;
    rounded_up += least_normal + 1 > 1;
}

static void pool_threads_follow_the_callers_floating_point_mode(void **state)
{
    int threads;
    setenv("PUMICE_THREADS", "4", 1);
    OK(pool_configure(&threads));
    for (int round = 0; round < 3; round++) {
        int changed = round % 2;
        arrived = flushed = rounded_up = 0;
        if (changed) {
            flush_subnormals();
            fesetround(FE_UPWARD);
        }
        pool_run(4, 4, observe_mode, NULL);
        fesetmode(FE_DFL_MODE);
        assert_int_equal(flushed, 4 * changed);
        assert_int_equal(rounded_up, 4 * changed);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(halves_round_to_nearest_even),
        cmocka_unit_test(the_public_sizes_are_those_of_the_type_table),
        cmocka_unit_test(sizes_are_read_with_units),
        cmocka_unit_test(any_bytes_make_a_json_string),
        cmocka_unit_test_setup_teardown(the_tightest_cgroup_quota_counts, enter_folder,
                                        remove_folder),
        cmocka_unit_test_setup_teardown(a_failed_write_leaves_the_old_file, enter_folder,
                                        remove_folder),
        cmocka_unit_test_setup_teardown(an_interrupted_write_leaves_only_the_old_file, enter_folder,
                                        remove_folder),
        cmocka_unit_test(the_thread_count_follows_affinity_and_settings),
        cmocka_unit_test(the_pool_starts_late_and_survives_fork),
        cmocka_unit_test(pool_threads_follow_the_callers_floating_point_mode),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
