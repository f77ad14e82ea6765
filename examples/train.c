/* Trains a small recommender to predict ratings.
 *
 *     usage: train [RATINGS [CHECKPOINT]]
 *
 * A line of RATINGS starts "user::movie::rating", as in MovieTweetings and MovieLens; commas or
 * tabs do as well. Without a file the ratings are made up. Every tenth is held out.
 *
 * A sample has three bags: its user, its movie, and the user's first few rated movies. With u the
 * user's row plus the mean of those, and m the movie's row,
 *
 *     prediction = mean rating + u[0] + m[0] + u[1] m[1] + u[2] m[2] + ...
 *
 * The tables are f16, in a store, and learn by row-wise Adagrad with stochastic rounding. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <pumice/pumice.h>

enum { USER, MOVIE, HISTORY, TABLES };
enum { WIDTH = 16, BATCH = 512, REMEMBERED = 8, EPOCHS = 4, HELD_OUT = 10, MOST_IDS = 1 << 24 };

struct rating {
    int32_t user, movie;
    float stars;
};

struct history {
    int32_t count, movies[REMEMBERED];
};

struct data {
    struct rating *training, *held_out;
    int64_t training_count, held_out_count, users, movies;
    struct history *histories;
    double mean;
};

/* In pinned memory, which both the host and the kernels use. */
struct batch {
    int32_t indices[BATCH * (2 + REMEMBERED)], offsets[TABLES * BATCH + 1];
    float rows[BATCH][TABLES][WIDTH], gradient[BATCH][TABLES][WIDTH];
};

struct model {
    pumice_queue *queue;
    pumice_store *store;
    pumice_table tables[TABLES];
    struct batch *batch;
};

static void require(bool condition, const char *problem)
{
    if (!condition) {
        fprintf(stderr, "train: %s\n", problem);
        exit(EXIT_FAILURE);
    }
}

static void check(pumice_status status)
{
    require(status == PUMICE_OK, pumice_last_error());
}

/* ---- The ratings ---- */

static void add_rating(struct data *data, struct rating rating)
{
    bool held_out = (data->training_count + data->held_out_count) % HELD_OUT == HELD_OUT - 1;
    struct rating **list = held_out ? &data->held_out : &data->training;
    int64_t count = held_out ? data->held_out_count++ : data->training_count++;
    if ((count & (count - 1)) == 0)
        *list = realloc(*list, (size_t)(2 * count + 1) * sizeof rating);
    require(*list, "out of memory");
    (*list)[count] = rating;
    data->users = rating.user < data->users ? data->users : rating.user + 1;
    data->movies = rating.movie < data->movies ? data->movies : rating.movie + 1;
}

static bool parse_rating(const char *line, struct rating *rating)
{
    double fields[3];
    for (int i = 0; i < 3; i++) {
        char *end;
        fields[i] = strtod(line, &end);
        if (end == line || !(fields[i] >= 0 && fields[i] < MOST_IDS))
            return false;
        line = end + strspn(end, ":,");
    }
    *rating = (struct rating){(int32_t)fields[0], (int32_t)fields[1], (float)fields[2]};
    return true;
}

/* The first line may be a heading. */
static void read_ratings(struct data *data, const char *path)
{
    FILE *file = fopen(path, "r");
    if (!file) {
        perror(path);
        exit(EXIT_FAILURE);
    }
    char line[1024], problem[1024];
    for (long number = 1; fgets(line, sizeof line, file); number++) {
        struct rating rating;
        if (parse_rating(line + strspn(line, "\xef\xbb\xbf"), &rating)) {
            add_rating(data, rating);
        } else if (number > 1 && line[strspn(line, " \r\n")]) {
            snprintf(problem, sizeof problem,
                     "%s:%ld: this is not a user, a movie and a rating, each below 2^24", path,
                     number);
            require(false, problem);
        }
    }
    fclose(file);
}

/* Users are harsh or kind, movies good or bad, and tastes go with kinds of movie. */
static void make_up_ratings(struct data *data)
{
    for (int i = 0; i < 200000; i++) {
        int32_t user = (int32_t)(lrand48() % 1000), movie = (int32_t)(lrand48() % 500);
        double stars = 5 + sin(user) + sin(2.0 * movie) + 2 * cos(3.0 * user) * cos(5.0 * movie);
        add_rating(data, (struct rating){user, movie, (float)(stars + drand48())});
    }
}

static void summarise(struct data *data)
{
    require(data->held_out_count > 0, "there are fewer than ten ratings");
    data->histories = calloc((size_t)data->users, sizeof *data->histories);
    require(data->histories, "out of memory");
    for (const struct rating *rating = data->training;
         rating < data->training + data->training_count; rating++) {
        struct history *history = &data->histories[rating->user];
        if (history->count < REMEMBERED)
            history->movies[history->count++] = rating->movie;
        data->mean += rating->stars / (double)data->training_count;
    }
    for (int64_t i = data->training_count - 1; i > 0; i--) {
        struct rating *other = &data->training[lrand48() % (i + 1)], moved = *other;
        *other = data->training[i];
        data->training[i] = moved;
    }
}

/* ---- The model ---- */

static void create_model(struct model *model, const struct data *data)
{
    pumice_device *device;
    check(pumice_device_open(NULL, &device));
    check(pumice_queue_create(device, NULL, &model->queue));
    check(pumice_alloc(device, PUMICE_MEMORY_PINNED, sizeof *model->batch, (void **)&model->batch));

    const pumice_store_table tables[TABLES] = {
        {sizeof *tables, "users", data->users, WIDTH, PUMICE_F16},
        {sizeof *tables, "movies", data->movies, WIDTH, PUMICE_F16},
        {sizeof *tables, "history", data->movies, WIDTH, PUMICE_F16},
    };
    pumice_store_options options = {sizeof options, tables, TABLES,
                                    .optimizer = PUMICE_ROWWISE_ADAGRAD};
    check(pumice_store_create(model->queue, &options, &model->store));
    for (int t = 0; t < TABLES; t++) {
        model->tables[t].size = sizeof(pumice_table);
        check(pumice_store_get(model->store, t, &model->tables[t]));
    }

    /* The tables start as zeros, so one of the two factors needs something else. */
    uint16_t *values = malloc((size_t)data->users * WIDTH * sizeof *values);
    require(values, "out of memory");
    for (int64_t i = 0; i < data->users * WIDTH; i++)
        values[i] = pumice_f16_from_float((float)(drand48() - 0.5) / 8);
    check(pumice_copy(model->queue, model->tables[USER].data, values,
                      (uint64_t)data->users * WIDTH * sizeof *values));
    free(values);
}

static pumice_embed_params list_bags(const struct model *model, const struct data *data,
                                     const struct rating *ratings, int count)
{
    struct batch *batch = model->batch;
    int32_t listed = 0;
    for (int bag = 0; bag < TABLES * count; bag++) {
        const struct rating *rating = &ratings[bag % count];
        const struct history *history = &data->histories[rating->user];
        batch->offsets[bag] = listed;
        if (bag / count != HISTORY)
            batch->indices[listed++] = bag / count == USER ? rating->user : rating->movie;
        for (int i = 0; bag / count == HISTORY && i < history->count; i++)
            batch->indices[listed++] = history->movies[i];
    }
    return (pumice_embed_params){
        .size = sizeof(pumice_embed_params),
        .tables = model->tables,
        .table_count = TABLES,
        .batch = count,
        .indices = batch->indices,
        .index_count = listed,
        .offsets = batch->offsets,
        .offset_count = (int64_t)TABLES * count,
        .index_type = PUMICE_I32,
        .output = batch->rows,
        .output_type = PUMICE_F32,
        .pooling = PUMICE_POOL_MEAN,
    };
}

/* Gives a sample's error, and the gradient of half its square. */
static float predict(float rows[TABLES][WIDTH], float above_mean, float gradient[TABLES][WIDTH])
{
    float error = rows[USER][0] + rows[HISTORY][0] + rows[MOVIE][0] - above_mean;
    for (int i = 1; i < WIDTH; i++)
        error += (rows[USER][i] + rows[HISTORY][i]) * rows[MOVIE][i];
    for (int i = 0; i < WIDTH; i++) {
        gradient[USER][i] = gradient[HISTORY][i] = error * (i ? rows[MOVIE][i] : 1);
        gradient[MOVIE][i] = error * (i ? rows[USER][i] + rows[HISTORY][i] : 1);
    }
    return error;
}

/* Gives the root of the mean squared error. */
static double run_epoch(const struct model *model, const struct data *data, bool learns)
{
    const struct rating *ratings = learns ? data->training : data->held_out;
    int64_t all = learns ? data->training_count : data->held_out_count;
    struct batch *batch = model->batch;
    double squares = 0;
    for (int64_t first = 0; first < all; first += BATCH) {
        int count = all - first < BATCH ? (int)(all - first) : BATCH;
        pumice_embed_params forward = list_bags(model, data, ratings + first, count);
        check(pumice_embed(model->queue, &forward));
        check(pumice_queue_wait(model->queue, PUMICE_FOREVER));
        for (int i = 0; i < count; i++)
            squares += pow(predict(batch->rows[i], ratings[first + i].stars - (float)data->mean,
                                   batch->gradient[i]),
                           2);
        pumice_backward_params backward = {sizeof backward, &forward, batch->gradient,
                                           .optimizer = PUMICE_ROWWISE_ADAGRAD,
                                           .learning_rate = 0.04F};
        if (learns)
            check(pumice_embed_backward(model->queue, &backward));
        check(pumice_queue_wait(model->queue, PUMICE_FOREVER));
    }
    return sqrt(squares / (double)all);
}

int main(int argc, char **argv)
{
    require(argc <= 3, "usage: train [RATINGS [CHECKPOINT]]");
    static struct data data;
    srand48(1);
    if (argc > 1)
        read_ratings(&data, argv[1]);
    else
        make_up_ratings(&data);
    summarise(&data);

    struct model model;
    create_model(&model, &data);
    printf("%ld ratings to learn from, %ld held out\n", (long)data.training_count,
           (long)data.held_out_count);
    printf("untrained                  held out %.4f\n", run_epoch(&model, &data, false));
    for (int epoch = 1; epoch <= EPOCHS; epoch++) {
        double error = run_epoch(&model, &data, true);
        printf("epoch %d   training %.4f  held out %.4f\n", epoch, error,
               run_epoch(&model, &data, false));
    }
    if (argc > 2)
        check(pumice_store_save(model.queue, model.store, argv[2]));

    check(pumice_store_destroy(model.store));
    check(pumice_free(pumice_queue_device(model.queue), model.batch));
    check(pumice_queue_destroy(model.queue));
    return EXIT_SUCCESS;
}
