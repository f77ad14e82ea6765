#include "lookup.h"

#include "store.h"

static bool is_index(pumice_type type)
{
    return type == PUMICE_I32 || type == PUMICE_I64;
}

static bool is_weight(pumice_type type)
{
    return type == PUMICE_F32 || type == PUMICE_F64;
}

static bool is_byte(pumice_type type)
{
    return type == PUMICE_U8;
}

bool is_real(pumice_type type)
{
    return is_float_or_half(type) || type == PUMICE_F64;
}

bool borrow_typed(struct call *call, PyObject *object, const char *name, type_test *takes,
                  enum layout layout, struct array *array)
{
    if (object == Py_None) {
        *array = (struct array){.rank = 1};
        return true;
    }
    return call_borrow(call, object, name, layout, array) &&
           (takes(array->type) || RAISE(TypeError, "`%s` must be %s, not %S", name,
                                        types_passing(takes).text, call_dtype(call, object)));
}

/* ---- Bags ---- */

static bool borrow_bags(struct call *call, PyObject *given, pumice_embed_params *params)
{
    struct array array;
    if (!borrow_typed(call, FIELD(given, indices), "input", is_index, CONTIGUOUS, &array))
        return false;
    params->indices = array.data;
    params->index_count = array_size(&array);
    params->index_type = array.type;

    PyObject *offsets = FIELD(given, offsets);
    if (!borrow_typed(call, offsets, "offsets", is_index, CONTIGUOUS, &array))
        return false;
    params->offsets = array.data;
    params->offset_count = array_size(&array);
    params->offset_type = array.type;
    if (offsets != Py_None && !params->offset_count) /* no bags, and so no index is in one */
        params->index_count = 0;

    if (!borrow_typed(call, FIELD(given, weights), "per_sample_weights", is_weight, CONTIGUOUS,
                      &array))
        return false;
    params->weights = array.type == PUMICE_F32 ? array.data : NULL;
    params->weights_f64 = array.type == PUMICE_F64 ? array.data : NULL;
    if (array.data && array_size(&array) < params->index_count)
        return RAISE(ValueError, "`per_sample_weights` must have a value for each index");

    if (!borrow_typed(call, FIELD(given, skipped), "skipped", is_index, CONTIGUOUS, &array))
        return false;
    params->skipped = array.data;
    params->index_policy = array.data ? PUMICE_SKIP_BAD_INDICES : PUMICE_RAISE_BAD_INDICES;
    return true;
}

/* ---- Tables ---- */

bool borrow_table(struct call *call, PyObject *weight, type_test *takes, pumice_table *table)
{
    struct array array;
    if (!borrow_typed(call, weight, "weight", takes, CONTIGUOUS_ROWS, &array))
        return false;
    if (array.rank != 2)
        return RAISE(ValueError, "`weight` must have two axes, not %d", array.rank);
    *table = (pumice_table){
        sizeof *table, array.data, array.shape[0], array.shape[1], array_row_stride(&array),
        array.type};
    return true;
}

static bool borrow_array_table(struct call *call, PyObject *record, pumice_table *table)
{
    pumice_quantization quantization;
    long long columns;
    if (!READ_FIELD(record, quantization, "i", &quantization) ||
        !READ_FIELD(record, columns, "L", &columns) ||
        !borrow_table(call, FIELD(record, weight), quantization ? is_byte : is_real, table))
        return false;
    if (table->columns !=
        (quantization ? pumice_quantized_row_bytes(quantization, columns) : columns))
        return RAISE(ValueError, "`weight` does not have rows of %lld values", columns);
    table->columns = columns;
    table->quantization = quantization;
    return read_padding(FIELD(record, padding), table);
}

/* A call cannot hold so many operands, but the list does, and its arrays need no copies. */
static bool borrow_array_tables(struct call *call, PyObject *list, pumice_embed_params *params)
{
    params->table_count = PyList_Size(list);
    pumice_table *tables = call_scratch(call, (size_t)params->table_count * sizeof *tables);
    params->tables = tables;
    int held = call->held_count;
    for (Py_ssize_t i = 0; tables && i < params->table_count; i++) {
        if (!borrow_array_table(call, PyList_GetItem(list, i), &tables[i]))
            return false;
        call_let_go(call, held);
    }
    return tables && (params->table_count || RAISE(ValueError, "there are no tables"));
}

static bool borrow_tables(struct lookup *lookup, PyObject *given)
{
    PyObject *tables = FIELD(given, tables);
    if (!tables)
        return false;
    if (Py_IS_TYPE(tables, store_type))
        return store_lend_tables(tables, &lookup->call, &lookup->params);
    if (PyList_CheckExact(tables))
        return borrow_array_tables(&lookup->call, tables, &lookup->params);
    lookup->params.tables = &lookup->table;
    lookup->params.table_count = 1;
    lookup->params.offsets_start_at_zero = true; /* as PyTorch's must */
    return borrow_table(&lookup->call, tables, is_real, &lookup->table) &&
           read_padding(FIELD(given, padding), &lookup->table);
}

/* ---- Features, and the output's shape ---- */

/* A number is for all the features, and a tuple has one for each. */
static int64_t number_for(PyObject *numbers, Py_ssize_t feature)
{
    PyObject *number = PyTuple_Check(numbers) ? PyTuple_GetItem(numbers, feature) : numbers;
    return number ? PyLong_AsLongLong(number) : -1;
}

/* Each part of a feature's batch becomes a feature of its own. */
static bool repeat_tables(struct call *call, int64_t parts, pumice_embed_params *params)
{
    int64_t count = params->table_count * parts;
    pumice_table *tables = call_scratch(call, (size_t)count * sizeof *tables);
    for (int64_t i = 0; tables && i < count; i++)
        tables[i] = params->tables[i / parts];
    params->tables = tables;
    params->table_count = count;
    return tables != NULL;
}

/* Lays the bags out by part, feature and sample. */
static bool lay_out_flat(struct lookup *lookup, pumice_feature *features, int64_t parts)
{
    const pumice_embed_params *params = &lookup->params;
    int64_t end = 0, size;
    for (int64_t part = 0; part < parts; part++)
        for (int64_t i = part; i < params->table_count; i += parts) {
            features[i].output_offset = end;
            features[i].output_stride = params->tables[i].columns;
            if (features[i].batch < 0 ||
                __builtin_mul_overflow(features[i].batch, params->tables[i].columns, &size) ||
                __builtin_add_overflow(end, size, &end))
                return RAISE(ValueError, "`batch_sizes` holds %lld", (long long)features[i].batch);
        }
    lookup->output.rank = 1;
    lookup->output.shape[0] = end;
    return true;
}

static bool read_features(struct lookup *lookup, PyObject *batch, PyObject *pooling)
{
    pumice_embed_params *params = &lookup->params;
    bool varies = PyTuple_Check(batch);
    int64_t parts = varies ? PyTuple_Size(batch) / params->table_count : 1;
    if (varies && (!parts || parts * params->table_count != PyTuple_Size(batch)))
        return RAISE(ValueError, "`batch_sizes` must have as many numbers for each feature");
    if (parts > 1 && !repeat_tables(&lookup->call, parts, params))
        return false;
    pumice_feature *features =
        call_scratch(&lookup->call, (size_t)params->table_count * sizeof *features);
    if (!features)
        return false;
    for (int64_t i = 0; i < params->table_count; i++)
        features[i] = (pumice_feature){sizeof *features, number_for(batch, i),
                                       (pumice_pooling)number_for(pooling, i / parts)};
    params->features = features;
    return !PyErr_Occurred() && (!varies || params->pooling == PUMICE_POOL_NONE ||
                                 lay_out_flat(lookup, features, parts));
}

bool lookup_borrow(struct lookup *lookup, PyObject *given)
{
    pumice_embed_params *params = &lookup->params;
    PyObject *batch = FIELD(given, batch), *pooling = FIELD(given, pooling);
    if (!batch || !pooling)
        return false;
    params->size = sizeof *params;
    params->batch = number_for(batch, 0);
    params->pooling = (pumice_pooling)number_for(pooling, 0);
    if (PyErr_Occurred() || !borrow_bags(&lookup->call, given, params) ||
        !borrow_tables(lookup, given))
        return false;

    bool pools = params->pooling != PUMICE_POOL_NONE;
    lookup->output.rank = 2;
    lookup->output.shape[0] = pools ? params->batch : params->index_count;
    for (int64_t i = 0; i < (pools ? params->table_count : 1); i++)
        lookup->output.shape[1] += params->tables[i].columns;
    return !(PyTuple_Check(batch) || PyTuple_Check(pooling)) ||
           read_features(lookup, batch, pooling);
}
