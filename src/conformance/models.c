/* Batches shaped like those of real models, which are what the kernels are tuned for: many tables,
 * bags of very different lengths, hot rows, and enough entries for every stage of a sort. Rows are
 * narrow wherever entries are many, so that an emulator can afford them. */
#include "base/util.h"
#include "conformance/bags.h"

/* They launch no variant that the other fixed cases do not, so a run of small cases goes without.
 */
enum { LEAST_SIZE = 256 };

static void add_table(struct batch_form *form, pumice_type type, int64_t rows, int64_t columns)
{
    form->tables[form->table_count++] = (struct table_form){type, .rows = rows, .columns = columns};
}

static void share_last_table(struct batch_form *form)
{
    form->tables[form->table_count] = form->tables[form->table_count - 1];
    form->tables[form->table_count++].shared = true;
}

/* Hundreds of tables of mixed widths, from 3 rows up, some under several features. */
static void production(struct trial *trial, struct batch_form *form)
{
    static const int widths[] = {4, 8, 16, 16, 24, 32, 32, 64, 128, 256};
    struct random *random = &trial->random;
    form->batch = 3;
    form->longest_bag = 8;
    form->giant_count = 4;
    form->giant_bag = 700;
    while (form->table_count < 300)
        if (form->table_count && random_one_in(random, 8))
            share_last_table(form);
        else
            add_table(form, PUMICE_F32,
                      random_one_in(random, 5) ? 3 : random_between(random, 4, 20),
                      widths[random_between(random, 0, COUNT_OF(widths) - 1)]);
}

/* As TorchRec passes them: a feature for each table and rank, each with a batch of its own, and
 * some with none. Bad indices are skipped. */
static void variable_batches(struct trial *trial, struct batch_form *form)
{
    enum { TABLES = 30, RANKS = 4 };
    form->has_features = form->placed = form->skips = form->weighted = true;
    form->bad_one_in = 200;
    form->longest_bag = 12;
    form->giant_count = 3;
    form->giant_bag = 900;
    for (int t = 0; t < TABLES; t++) {
        add_table(form, t % 4 ? PUMICE_F32 : PUMICE_F16, 3 + 4 * t, 8 << t % 4);
        form->tables[form->table_count - 1].pooling = (pumice_pooling)(t % 3);
        for (int rank = 1; rank < RANKS; rank++)
            share_last_table(form);
    }
    for (int t = 0; t < form->table_count; t++)
        form->tables[t].batch = t % 7 == 0 ? 0 : random_between(&trial->random, 1, 12);
}

/* Short bags, among which a dozen have from hundreds to tens of thousands of entries. */
static void heavy_tail(struct trial *trial, struct batch_form *form)
{
    (void)trial;
    form->batch = 100;
    form->longest_bag = 20;
    form->giant_count = 12;
    form->giant_bag = 21000;
    add_table(form, PUMICE_F32, 3000, 8);
    add_table(form, PUMICE_F16, 3, 16);
}

/* A few users' histories, every one long, as weighted means of wide rows with padding. */
static void histories(struct trial *trial, struct batch_form *form)
{
    (void)trial;
    form->pooling = PUMICE_POOL_MEAN;
    form->index_type = form->offset_type = PUMICE_I32;
    form->weighted = true;
    form->batch = 2;
    form->shortest_bag = 500;
    form->longest_bag = 1500;
    add_table(form, PUMICE_BF16, 200, 128);
    add_table(form, PUMICE_F32, 300, 36);
    form->tables[1].padded = true;
}

/* A large batch of short bags. The tables of 3 rows get tens of thousands of uses of each. */
static void large_batch(struct trial *trial, struct batch_form *form)
{
    (void)trial;
    form->batch = 10000;
    form->longest_bag = 10;
    add_table(form, PUMICE_F32, 3, 4);
    add_table(form, PUMICE_F32, 70000, 4);
    share_last_table(form);
    add_table(form, PUMICE_F32, 300, 4);
}

/* One index in each bag, and no offsets. */
static void one_hot(struct trial *trial, struct batch_form *form)
{
    form->offset_type = PUMICE_DEFAULT_TYPE;
    form->batch = 300;
    form->longest_bag = 1;
    for (int t = 0; t < 26; t++)
        add_table(form, PUMICE_F16, t % 5 ? random_between(&trial->random, 10, 400) : 3, 16);
}

static void sequences(struct trial *trial, struct batch_form *form)
{
    (void)trial;
    form->pooling = PUMICE_POOL_NONE;
    form->batch = 16;
    form->longest_bag = 200;
    add_table(form, PUMICE_F32, 700, 64);
    share_last_table(form);
}

static void one_sample(struct trial *trial, struct batch_form *form)
{
    (void)trial;
    form->batch = form->shortest_bag = form->longest_bag = 1;
    add_table(form, PUMICE_F32, 3, 128);
}

const char *draw_model_form(struct trial *trial, int number, bool to_train, struct batch_form *form)
{
    static const struct {
        const char *name;
        void (*draw)(struct trial *, struct batch_form *);
    } models[] = {
        {"production", production},   {"variable batches", variable_batches},
        {"heavy tail", heavy_tail},   {"histories", histories},
        {"large batch", large_batch}, {"one-hot", one_hot},
        {"sequences", sequences},     {"one sample", one_sample},
    };
    if (number >= COUNT_OF(models) || trial->longest < LEAST_SIZE)
        return NULL;
    *form = (struct batch_form){
        PUMICE_POOL_SUM,           PUMICE_I64,     PUMICE_I64,     .to_train = to_train,
        .output_type = PUMICE_F32, .skewed = true, .on_grid = true};
    models[number].draw(trial, form);
    return models[number].name;
}
