/* cublasLtMatmul, through which PyTorch sends a product that has a bias. Its descriptors are
 * opaque, and are read with cuBLASLt's own calls. The numbers are those of cublasLt.h. */
#include "compat/layers/cublas.h"
#include "compat/layers/routines.h"
#include "compat/layers/util.h"

#define LIBRARY "libcublasLt"

enum {
    LAYOUT_TYPE = 0,
    LAYOUT_ORDER = 1,
    LAYOUT_ROWS = 2,
    LAYOUT_COLS = 3,
    LAYOUT_LD = 4,
    LAYOUT_BATCH_COUNT = 5,
    LAYOUT_STRIDED_BATCH_OFFSET = 6,
    LAYOUT_BATCH_MODE = 8,
};

enum {
    DESC_COMPUTE_TYPE = 0,
    DESC_SCALE_TYPE = 1,
    DESC_POINTER_MODE = 2,
    DESC_TRANSA = 3,
    DESC_TRANSB = 4,
    DESC_TRANSC = 5,
    DESC_FILL_MODE = 6,
    DESC_EPILOGUE = 7,
    DESC_BIAS_POINTER = 8,
    DESC_BIAS_BATCH_STRIDE = 10,
    DESC_A_SCALE_POINTER = 17,
    DESC_B_SCALE_POINTER = 18,
    DESC_C_SCALE_POINTER = 19,
    DESC_D_SCALE_POINTER = 20,
    DESC_AMAX_D_POINTER = 21,
    DESC_BIAS_DATA_TYPE = 26,
};

enum { EPILOGUE_DEFAULT = 1, EPILOGUE_RELU = 2, EPILOGUE_BIAS = 4, EPILOGUE_GELU = 32 };
enum { FILL_MODE_FULL = 2, BIAS_TYPE_OF_D = -1 };

/* Each leaves `value` as it is, and gives false, if the library does not know the attribute. */
static bool get_of_layout(void *layout, int attribute, void *value, size_t bytes)
{
    size_t written;
    return !CALL(LIBRARY, cublasLtMatrixLayoutGetAttribute, (void *, int, void *, size_t, size_t *),
                 (layout, attribute, value, bytes, &written));
}

static bool get_of_operation(void *operation, int attribute, void *value, size_t bytes)
{
    size_t written;
    return !CALL(LIBRARY, cublasLtMatmulDescGetAttribute, (void *, int, void *, size_t, size_t *),
                 (operation, attribute, value, bytes, &written));
}

struct extent {
    int64_t rows, columns;
    int32_t count;
};

/* False unless the matrix is stored by columns, in a strided batch. */
static bool read_layout(void *layout, bool transposed, struct matrix *matrix, struct extent *extent)
{
    int32_t order = 0, batch_mode = 0;
    if (!layout)
        return false;
    get_of_layout(layout, LAYOUT_BATCH_MODE, &batch_mode, sizeof batch_mode);
    return get_of_layout(layout, LAYOUT_ORDER, &order, sizeof order) && !order && !batch_mode &&
           get_of_layout(layout, LAYOUT_TYPE, &matrix->type, sizeof matrix->type) &&
           get_of_layout(layout, LAYOUT_LD, &matrix->ld, sizeof matrix->ld) &&
           get_of_layout(layout, LAYOUT_STRIDED_BATCH_OFFSET, &matrix->step, sizeof matrix->step) &&
           get_of_layout(layout, LAYOUT_BATCH_COUNT, &extent->count, sizeof extent->count) &&
           get_of_layout(layout, transposed ? LAYOUT_COLS : LAYOUT_ROWS, &extent->rows,
                         sizeof extent->rows) &&
           get_of_layout(layout, transposed ? LAYOUT_ROWS : LAYOUT_COLS, &extent->columns,
                         sizeof extent->columns);
}

static bool has_extent(struct extent extent, int64_t rows, int64_t columns, int64_t count)
{
    return extent.rows == rows && extent.columns == columns && extent.count == count;
}

static bool read_layouts(void *const layouts[4], struct product *p)
{
    struct extent a = {0}, b = {0}, c = {0}, d = {0};
    if (!read_layout(layouts[0], p->operation_a, &p->a, &a) ||
        !read_layout(layouts[1], p->operation_b, &p->b, &b) ||
        !read_layout(layouts[2], false, &p->c, &c) || !read_layout(layouts[3], false, &p->d, &d))
        return false;
    p->m = d.rows, p->n = d.columns, p->k = a.columns, p->count = d.count;
    return has_extent(a, p->m, p->k, p->count) && has_extent(b, p->k, p->n, p->count) &&
           has_extent(c, p->m, p->n, p->count) && (p->c.data != p->d.data || p->c.ld == p->d.ld);
}

/* False if the descriptor asks for anything that Pumice would leave out. */
static bool is_plain(void *operation)
{
    static const int pointers[] = {DESC_A_SCALE_POINTER, DESC_B_SCALE_POINTER, DESC_C_SCALE_POINTER,
                                   DESC_D_SCALE_POINTER, DESC_AMAX_D_POINTER};
    uintptr_t pointer = 0;
    for (int i = 0; i < COUNT_OF(pointers) && !pointer; i++)
        get_of_operation(operation, pointers[i], &pointer, sizeof pointer);
    int32_t transpose_c = 0, fill_mode = FILL_MODE_FULL;
    get_of_operation(operation, DESC_TRANSC, &transpose_c, sizeof transpose_c);
    get_of_operation(operation, DESC_FILL_MODE, &fill_mode, sizeof fill_mode);
    return !pointer && !transpose_c && fill_mode == FILL_MODE_FULL;
}

static bool read_bias(void *operation, struct product *p)
{
    int32_t type = BIAS_TYPE_OF_D;
    int64_t step = 0;
    get_of_operation(operation, DESC_BIAS_DATA_TYPE, &type, sizeof type);
    get_of_operation(operation, DESC_BIAS_BATCH_STRIDE, &step, sizeof step);
    return get_of_operation(operation, DESC_BIAS_POINTER, (void *)&p->bias, sizeof p->bias) &&
           p->bias && !step && (type == BIAS_TYPE_OF_D || type == p->d.type);
}

static bool read_epilogue(void *operation, struct product *p)
{
    uint32_t epilogue = 0;
    if (!get_of_operation(operation, DESC_EPILOGUE, &epilogue, sizeof epilogue))
        return false;
    switch (epilogue) {
    case EPILOGUE_DEFAULT:
    case EPILOGUE_BIAS:                 p->activation = PUMICE_IDENTITY; break;
    case EPILOGUE_RELU:
    case EPILOGUE_RELU | EPILOGUE_BIAS: p->activation = PUMICE_RELU; break;
    case EPILOGUE_GELU:
    case EPILOGUE_GELU | EPILOGUE_BIAS: p->activation = PUMICE_GELU; break;
    default:                            return false;
    }
    return !(epilogue & EPILOGUE_BIAS) || read_bias(operation, p);
}

static bool serve(void *operation, void *const layouts[4], struct product *p, void *stream)
{
    struct config config = {.stream = stream};
    int32_t scale_type = 0, pointer_mode = 0;
    if (!p->handle || !operation ||
        !get_of_operation(operation, DESC_COMPUTE_TYPE, &p->compute_type, sizeof(int32_t)) ||
        !get_of_operation(operation, DESC_SCALE_TYPE, &scale_type, sizeof(int32_t)) ||
        !get_of_operation(operation, DESC_POINTER_MODE, &pointer_mode, sizeof(int32_t)) ||
        !get_of_operation(operation, DESC_TRANSA, &p->operation_a, sizeof(int32_t)) ||
        !get_of_operation(operation, DESC_TRANSB, &p->operation_b, sizeof(int32_t)))
        return false;
    config.scalars_on_device = pointer_mode == CUBLAS_POINTER_MODE_DEVICE;
    return (config.scalars_on_device || pointer_mode == CUBLAS_POINTER_MODE_HOST) &&
           read_layouts(layouts, p) && cublas_interpret(p, &config) &&
           config.scalar_type == type_from_cuda(scale_type) && is_plain(operation) &&
           read_epilogue(operation, p) && cublas_run(p, &config);
}

#define MATMUL_PARAMETERS                                                                     \
    (void *handle, void *operation, const void *alpha, const void *a, void *a_layout,         \
     const void *b, void *b_layout, const void *beta, const void *c, void *c_layout, void *d, \
     void *d_layout, const void *algorithm, void *workspace, size_t workspace_bytes, void *stream)

EXPORTED int cublasLtMatmul MATMUL_PARAMETERS
{
    struct product product = {__func__, handle,   .alpha = alpha, .beta = beta,
                              .a = {a}, .b = {b}, .c = {c},       .d = {d}};
    if (serve(operation, (void *const[]){a_layout, b_layout, c_layout, d_layout}, &product, stream))
        return 0;
    return CALL(LIBRARY, cublasLtMatmul, MATMUL_PARAMETERS,
                (handle, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout,
                 algorithm, workspace, workspace_bytes, stream));
}
