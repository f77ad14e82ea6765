/* Chips, pointers, captures and copies, where AMD's own HIP differs from what CUDA would do. */
#include <hsa/hsa_ext_amd.h>

#include "runtime/device.h"
#include "tests/hsa/support.h"

/* HIP is shown two of the rig's GPUs, in another order, so that its numbers are not HSA's. */
#define VISIBLE_DEVICES "2,0"
enum { CPU, SECOND_GPU, HIDDEN_GPU, FIRST_GPU }; /* as HSA lists its agents */

enum { BYTES = 4096 };

static pumice_device *second_device;

static void *allocate(pumice_device *on, pumice_memory_class class, uint64_t bytes)
{
    void *memory;
    OK(pumice_alloc(on, class, bytes, &memory));
    return memory;
}

/* ---- Chips ---- */

static void compute_units_are_not_wgps(void **state)
{
    assert_int_equal(info.compute_units, RIG_COMPUTE_UNITS);
}

static int an_apu_is_integrated(void)
{
    hsa_rig()->apu = true;
    return pumice_device_open("hip:0", &device) != PUMICE_OK || !device->chip->integrated;
}

/* HIP has to start afresh, so this comes before the other tests open the device. */
static void a_chip_is_integrated_if_hsa_says_so(void **state)
{
    assert_int_equal(in_child(an_apu_is_integrated), 0);
    open_device(state);
    assert_false(info.integrated);
}

/* ---- Pointers ---- */

static void expect_place(const void *pointer, const char *owner, pumice_location on_first,
                         pumice_location on_second)
{
    pumice_device *found;
    pumice_location place;
    OK(pumice_device_of(pointer, &found));
    assert_string_equal(found->name, owner);
    OK(pumice_locate(device, pointer, &place));
    assert_int_equal(place, on_first);
    OK(pumice_locate(second_device, pointer, &place));
    assert_int_equal(place, on_second);
}

static void expect_filled(void *memory)
{
    char found;
    OK(pumice_fill(queue, memory, BYTES, "y", 1));
    fetch(&found, (char *)memory + BYTES - 1, 1);
    assert_int_equal(found, 'y');
}

static void expect_refused(void *memory)
{
    FAILS(PUMICE_INVALID_ARGUMENT, "is not mapped on hip:0", pumice_fill(queue, memory, 8, "", 1));
}

static void another_gpus_memory_needs_peer_access(void **state)
{
    void *theirs = allocate(second_device, PUMICE_MEMORY_DEVICE, BYTES);
    expect_place(theirs, "hip:1", PUMICE_IN_OTHER_DEVICE, PUMICE_IN_DEVICE);
    expect_refused(theirs);
    HIP(hipDeviceEnablePeerAccess, 1, 0);
    expect_filled(theirs);
    OK(pumice_free(second_device, theirs));
}

struct agents {
    hsa_agent_t all[1 + RIG_GPUS];
    int count;
};

static hsa_status_t list_agent(hsa_agent_t agent, void *list)
{
    struct agents *agents = list;
    agents->all[agents->count++] = agent;
    return HSA_STATUS_SUCCESS;
}

static hsa_status_t keep_pool(hsa_amd_memory_pool_t pool, void *first)
{
    *(hsa_amd_memory_pool_t *)first = pool;
    return HSA_STATUS_INFO_BREAK;
}

/* As OpenMP's offload libraries allocate. HIP 6.3 must also get through its exit after this. */
static void memory_from_hsa_has_its_true_owner(void **state)
{
    struct agents agents = {0};
    void *memory[1 + RIG_GPUS];
    hsa_iterate_agents(list_agent, &agents);
    for (int i = 0; i < COUNT_OF(memory); i++) {
        hsa_amd_memory_pool_t pool;
        hsa_amd_agent_iterate_memory_pools(agents.all[i], keep_pool, &pool);
        assert_int_equal(hsa_amd_memory_pool_allocate(pool, BYTES, 0, &memory[i]), 0);
    }
    expect_place(memory[FIRST_GPU], "hip:0", PUMICE_IN_DEVICE, PUMICE_IN_OTHER_DEVICE);
    expect_place(memory[SECOND_GPU], "hip:1", PUMICE_IN_OTHER_DEVICE, PUMICE_IN_DEVICE);
    expect_place(memory[CPU], "cpu", PUMICE_IN_PINNED, PUMICE_IN_PINNED);
    expect_filled(memory[FIRST_GPU]);
    expect_refused(memory[SECOND_GPU]);
    expect_refused(memory[HIDDEN_GPU]);
    expect_refused(memory[CPU]);
    hsa_amd_agents_allow_access(1, &agents.all[FIRST_GPU], NULL, memory[CPU]);
    expect_filled(memory[CPU]);
    for (int i = 0; i < COUNT_OF(memory); i++)
        hsa_amd_memory_pool_free(memory[i]);
}

/* ---- The last error ---- */

static void a_failure_that_pumice_reports_is_not_left_for_the_program(void **state)
{
    void *memory;
    GIVES(PUMICE_NO_MEMORY,
          pumice_alloc(device, PUMICE_MEMORY_DEVICE, 2 * RIG_MEMORY_BYTES, &memory));
    HIP(hipGetLastError);
}

/* ---- The program's captures ---- */

static void older_signals_serve_while_their_stream_is_captured(void **state)
{
    hipStream_t stream;
    hipGraph_t graph;
    pumice_signal signals[3];
    void *memory = on_device(NULL, BYTES), *scratch;
    pumice_queue *wrapped =
        wrap_new_stream(&stream, (pumice_queue_options){.scratch_policy = PUMICE_SCRATCH_RECLAIM});
    OK(pumice_queue_wait(queue, PUMICE_FOREVER));
    hsa_rig_pause(true);
    OK(pumice_queue_alloc(wrapped, BYTES, &scratch));
    OK(pumice_queue_free(wrapped, scratch));
    for (int i = 0; i < COUNT_OF(signals); i++) {
        OK(pumice_fill(wrapped, memory, BYTES, &(char){(char)i}, 1));
        OK(pumice_queue_signal(wrapped, &signals[i]));
    }

    HIP(hipStreamBeginCapture, stream, hipStreamCaptureModeGlobal);
    OK(pumice_fill(wrapped, memory, BYTES, "z", 1));
    OK(pumice_queue_check(wrapped)); /* it asks whether the scratch is done with */
    pumice_status early = pumice_signal_wait(signals[0], 0);
    hsa_rig_pause(false);
    GIVES(PUMICE_TIMEOUT, early);
    OK(pumice_signal_wait(signals[1], PUMICE_FOREVER));
    OK(pumice_queue_after(queue, signals[2]));
    HIP(hipStreamEndCapture, stream, &graph);

    char found;
    fetch(&found, memory, 1);
    assert_int_equal(found, 2);
    HIP(hipGraphDestroy, graph);
    OK(pumice_queue_destroy(wrapped));
    HIP(hipStreamDestroy, stream);
}

static void a_trace_ends_while_a_traced_stream_is_captured(void **state)
{
    hipStream_t stream;
    hipGraph_t graph;
    void *memory = on_device(NULL, BYTES);
    pumice_queue *wrapped = wrap_new_stream(&stream, (pumice_queue_options){0});
    OK(pumice_trace_start("/dev/null"));
    OK(pumice_fill(wrapped, memory, BYTES, "x", 1));
    HIP(hipStreamBeginCapture, stream, hipStreamCaptureModeGlobal);
    OK(pumice_fill(wrapped, memory, BYTES, "z", 1));
    OK(pumice_trace_stop(NULL));
    HIP(hipStreamEndCapture, stream, &graph);
    HIP(hipGraphDestroy, graph);
    OK(pumice_queue_destroy(wrapped));
    HIP(hipStreamDestroy, stream);
}

/* ---- Copies ---- */

/* The rig lets the host write a GPU's memory. */
static void a_captured_copy_takes_any_pitch(void **state)
{
    static const uint64_t pitches[] = {INT32_MAX - 3, INT32_MAX, UINT64_C(3) << 30};
    char *rows = allocate(device, PUMICE_MEMORY_DEVICE, pitches[2] + BYTES);
    char *packed = allocate(device, PUMICE_MEMORY_PINNED, sizeof(char[2][BYTES]));
    for (int i = 0; i < COUNT_OF(pitches); i++) {
        pumice_graph *graph;
        OK(pumice_capture_begin(queue));
        OK(pumice_copy_2d(queue, packed, BYTES, rows, pitches[i], BYTES, 2));
        OK(pumice_capture_end(queue, &graph));
        memset(rows, 'a' + i, BYTES);
        memset(rows + pitches[i], 'A' + i, BYTES);
        OK(pumice_graph_launch(graph));
        OK(pumice_queue_wait(queue, PUMICE_FOREVER));
        assert_memory_equal(packed, rows, BYTES);
        assert_memory_equal(packed + BYTES, rows + pitches[i], BYTES);
        OK(pumice_graph_destroy(graph));
    }
    OK(pumice_free(device, rows));
    OK(pumice_free(device, packed));
}

static int open_devices(void **state)
{
    OK(pumice_device_open("hip:1", &second_device));
    return open_device(state);
}

int main(void)
{
    setenv("HIP_VISIBLE_DEVICES", VISIBLE_DEVICES, 1);
    const struct CMUnitTest before_hip_starts[] = {
        cmocka_unit_test(a_chip_is_integrated_if_hsa_says_so),
    };
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(compute_units_are_not_wgps),
        DEVICE_TEST(memory_from_hsa_has_its_true_owner),
        DEVICE_TEST(another_gpus_memory_needs_peer_access),
        DEVICE_TEST(a_failure_that_pumice_reports_is_not_left_for_the_program),
        DEVICE_TEST(older_signals_serve_while_their_stream_is_captured),
        DEVICE_TEST(a_trace_ends_while_a_traced_stream_is_captured),
        DEVICE_TEST(a_captured_copy_takes_any_pitch),
    };
    int failed = cmocka_run_group_tests(before_hip_starts, NULL, NULL);
    return failed + cmocka_run_group_tests(tests, open_devices, NULL);
}
