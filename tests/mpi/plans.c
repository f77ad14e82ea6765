/* Plans: exchanges that are checked once, and do not block. */
#include "tests/mpi/trial.h"

static pumice_mpi_plan *plan_of(pumice_mpi_comm *comm, const struct trial *trial)
{
    pumice_mpi_plan *plan;
    OK(pumice_mpi_plan_alltoallv(comm, &trial->params, &plan));
    return plan;
}

static void reload(struct trial *trial)
{
    trial->salt += 77;
    load(trial, trial->kinds[0], trial->kinds[1]);
}

static void a_plan_runs_again_with_new_data(void)
{
    struct random random = {7};
    struct trial trial;
    open_memory();
    for (int number = 0; number < WAYS; number++) {
        pumice_mpi_comm *comm = comm_with(way(number));
        handed.device_bytes = 0;
        for (int i = 0; i < 10; i++) {
            draw(&trial, &random);
            pumice_mpi_plan *plan = plan_of(comm, &trial);
            OK(pumice_mpi_start(plan, queue));
            OK(pumice_mpi_wait(plan));
            check_arrival(&trial);

            reload(&trial);
            OK(pumice_mpi_start(plan, queue));
            for (bool finished = false; !finished;)
                OK(pumice_mpi_test(plan, &finished));
            check_arrival(&trial);
            OK(pumice_mpi_plan_destroy(plan));
        }
        CHECK(!standin || (handed.device_bytes > 0) == (number == DIRECT_WAY && ranks > 1));
        OK(pumice_mpi_comm_destroy(comm));
    }
    close_memory();
}

/* ---- Neighbours ---- */

/* A line of cells: a halo, the two edges, and another halo. */
enum { LEFT_HALO, LEFT_EDGE, RIGHT_EDGE, RIGHT_HALO, PARTS, WIDTH = 9000, LINE = PARTS * WIDTH };

struct halos {
    int left, right;
    pumice_mpi_message sends[2], receives[2];
    pumice_mpi_neighbours_params params;
};

/* On a ring of two both neighbours are one rank, and on a ring of one they are the rank itself. */
static void describe_halos(struct halos *halos, void *line, bool ring)
{
    int left = rank > 0 || ring ? (rank + ranks - 1) % ranks : MPI_PROC_NULL;
    int right = rank < ranks - 1 || ring ? (rank + 1) % ranks : MPI_PROC_NULL;
    const int64_t width = WIDTH;
    *halos =
        (struct halos){left,
                       right,
                       {{left, LEFT_EDGE * width, width}, {right, RIGHT_EDGE * width, width}},
                       {{right, RIGHT_HALO * width, width}, {left, LEFT_HALO * width, width}},
                       {sizeof halos->params, 1, line, line, halos->sends, halos->receives, 2, 2}};
}

static unsigned char cell(int owner, int line, int at)
{
    return content(&(struct trial){0}, owner, line, at);
}

static void check_halos(const struct halos *halos, int line)
{
    const unsigned char *found = fetched(halos->params.receive, LINE);
    for (int at = 0; at < LINE; at++) {
        int part = at / WIDTH;
        if (part == LEFT_HALO && halos->left != MPI_PROC_NULL)
            CHECK(found[at] == cell(halos->left, line, at + 2 * WIDTH));
        else if (part == RIGHT_HALO && halos->right != MPI_PROC_NULL)
            CHECK(found[at] == cell(halos->right, line, at - 2 * WIDTH));
        else
            CHECK(found[at] == cell(rank, line, at));
    }
}

/* Staged and direct plans are in flight at once, and each rank waits for them in its own order. */
static void halos_pass_between_neighbours(void)
{
    enum { LINES = 4 };
    open_memory();
    for (int number = 0; number < WAYS; number++) {
        pumice_mpi_comm *comm = comm_with(way(number));
        struct halos halos[LINES];
        pumice_mpi_plan *plans[LINES];
        for (int line = 0; line < LINES; line++) {
            unsigned char *cells = memory.send[line % 2 ? PINNED : ON_DEVICE] + (size_t)line * LINE;
            describe_halos(&halos[line], cells, line < 3);
            OK(pumice_mpi_plan_neighbours(comm, &halos[line].params, &plans[line]));
        }
        for (int line = 0; line < LINES; line++) {
            unsigned char *source = memory.source + (size_t)line * LINE;
            for (int at = 0; at < LINE; at++)
                source[at] = cell(rank, line, at);
            OK(pumice_copy(queue, halos[line].params.receive, source, LINE));
            OK(pumice_mpi_start(plans[line], queue));
        }
        for (int i = 0; i < LINES; i++) {
            int line = (i + rank + number) % LINES;
            OK(pumice_mpi_plan_destroy(plans[line]));
            check_halos(&halos[line], line);
        }
        OK(pumice_mpi_comm_destroy(comm));
    }
    close_memory();
}

/* Makes the numbered mistake, and gives a part of its message, or NULL past the last. */
static const char *spoil(struct halos *halos, int mistake)
{
    switch (mistake) {
    case 0: return halos->sends[0].rank = 99, "a send names rank 99";
    case 1: return halos->receives[0].count--, "it expects";
    case 2: return halos->receives[1].offset++, "overlaps";
    case 3: return halos->sends[1].offset = -1, "the send offset for rank 0 is -1";
    case 4: return halos->params.receives = NULL, "`receives` is NULL";
    case 5: return halos->params.send_count = -1, "there are -1 sends";
    case 6:
        halos->receives[0].count++;
        halos->receives[1].count--;
        return ranks <= 2 ? "in messages of other sizes" : "it expects";
    default: return NULL;
    }
}

static void one_ranks_mistake_refuses_the_plan_on_all(void)
{
    static char line[LINE];
    pumice_mpi_comm *comm = comm_with((pumice_mpi_options){0});
    pumice_mpi_plan *plan = NULL;
    struct halos halos, spare;
    for (int mistake = 0;; mistake++) {
        describe_halos(&halos, line, true);
        spare = halos;
        const char *message = spoil(rank == ranks - 1 ? &halos : &spare, mistake);
        if (!message)
            break;
        FAILS(PUMICE_INVALID_ARGUMENT, message,
              pumice_mpi_plan_neighbours(comm, &halos.params, &plan));
    }
    FAILS(PUMICE_INVALID_ARGUMENT, "rank 0: `plan` is NULL",
          pumice_mpi_plan_neighbours(comm, &halos.params, rank ? &plan : NULL));
    CHECK(!plan);
    OK(pumice_mpi_comm_destroy(comm));
}

/* ---- In flight ---- */

/* Rank 0 waits before each collective call, and the others after it. */
static void collective_calls_finish_what_is_in_flight(void)
{
    open_memory();
    pumice_mpi_comm *comm = comm_with(way(SHARED_WAY));
    struct trial trial;
    load_uniform(&trial, 20000, ON_DEVICE);
    pumice_mpi_plan *plan = plan_of(comm, &trial);
    OK(pumice_mpi_wait(plan));
    for (int destroys = 0; destroys < 2; destroys++) {
        OK(pumice_mpi_start(plan, queue));
        FAILS(PUMICE_INVALID_ARGUMENT, "not yet waited for", pumice_mpi_start(plan, queue));
        OK(rank == 0 ? pumice_mpi_wait(plan) : PUMICE_OK);
        OK(destroys ? pumice_mpi_comm_destroy(comm)
                    : pumice_mpi_alltoall(comm, queue, NULL, NULL, 0, 1));
        OK(pumice_mpi_wait(plan));
        check_arrival(&trial);
        reload(&trial);
    }
    FAILS(PUMICE_INVALID_ARGUMENT, "has been destroyed", pumice_mpi_start(plan, queue));
    OK(pumice_mpi_plan_destroy(plan));
    close_memory();
}

/* Rank 0's queue stands still, and rank 1 starts only when it hears that rank 0 has. */
static void a_start_waits_for_neither_queue_nor_peer(void)
{
    open_memory();
    for (int number = DIRECT_WAY; number <= UNSHARED_WAY; number++) {
        pumice_mpi_comm *comm = comm_with(way(number));
        struct trial trial;
        load_uniform(&trial, 3000, ON_DEVICE);
        pumice_mpi_plan *plan = plan_of(comm, &trial);
        bool finished = false;
        if (rank == 0) {
            standin->paused = true;
            reload(&trial);
            OK(pumice_mpi_start(plan, queue));
            OK(pumice_mpi_test(plan, &finished));
            standin->paused = false;
        }
        CHECK(!finished);
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 1) {
            reload(&trial);
            OK(pumice_mpi_start(plan, queue));
        }
        OK(pumice_mpi_wait(plan));
        check_arrival(&trial);
        OK(pumice_mpi_plan_destroy(plan));
        OK(pumice_mpi_comm_destroy(comm));
    }
    close_memory();
}

/* Each of rank 1's driver calls fails in turn. A wait that succeeds must have the right data. */
static void no_failure_passes_for_data(void)
{
    open_memory();
    for (int number = DIRECT_WAY; number <= UNSHARED_WAY; number++) {
        pumice_mpi_comm *comm = comm_with(way(number));
        struct trial trial;
        load_uniform(&trial, 3000, ON_DEVICE);
        pumice_mpi_plan *plan = plan_of(comm, &trial);
        int failures = 0;
        for (int turn = 1; turn < 50; turn++) {
            OK(pumice_queue_wait(queue, PUMICE_FOREVER));
            standin->fail_at = rank == 1 ? standin->calls + turn : 0;
            OK(pumice_mpi_start(plan, queue));
            pumice_status status = pumice_mpi_wait(plan);
            standin->fail_at = 0;
            failures += status != PUMICE_OK;
            if (status == PUMICE_OK)
                check_arrival(&trial);
            else if (rank == 0)
                FAILS(PUMICE_BAD_DATA, "rank 1 failed", status);
            reload(&trial);
        }
        CHECK(failures > 0);

        OK(pumice_mpi_start(plan, rank == 1 ? NULL : queue));
        FAILS(rank == 1 ? PUMICE_INVALID_ARGUMENT : PUMICE_BAD_DATA,
              rank == 1 ? "`queue` is NULL" : "rank 1 failed", pumice_mpi_wait(plan));
        OK(pumice_mpi_start(plan, queue));
        OK(pumice_mpi_plan_destroy(plan));
        check_arrival(&trial);
        OK(pumice_mpi_comm_destroy(comm));
    }
    close_memory();
}

int main(int argc, char **argv)
{
    const struct test tests[] = {
        {"again", a_plan_runs_again_with_new_data},
        {"halos", halos_pass_between_neighbours},
        {"mistakes", one_ranks_mistake_refuses_the_plan_on_all},
        {"lifetime", collective_calls_finish_what_is_in_flight},
        {"overlap", a_start_waits_for_neither_queue_nor_peer},
        {"failures", no_failure_passes_for_data},
    };
    return run_tests(argc, argv, tests, COUNT_OF(tests));
}
