/* cublasLtMatmul, through which PyTorch sends a product that has a bias or 8-bit operands. Its
 * descriptors are opaque, and are read with cuBLASLt's own calls. The numbers are those of
 * cublasLt.h. */
#include "compat/layers/cublas.h"
#include "compat/layers/routines.h"
#include "compat/layers/util.h"
#include "pumice/detail/type_table.h"

#define LIBRARY "libcublasLt"

enum {
    LAYOUT_TYPE = 0,
    LAYOUT_ORDER = 1,
    LAYOUT_ROWS = 2,
    LAYOUT_COLS = 3,
    LAYOUT_LD = 4,
    LAYOUT_BATCH_COUNT = 5,
    LAYOUT_STRIDED_BATCH_OFFSET = 6,
    LAYOUT_PLANE_OFFSET = 7,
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
    DESC_A_SCALE_MODE = 31,
    DESC_B_SCALE_MODE = 32,
    DESC_D_OUT_SCALE_POINTER = 36,
};

enum { SCALE_SCALAR = 0, SCALE_OUTER_VECTOR = 3, SCALE_VECTOR_128 = 4, SCALE_BLOCK_128X128 = 5 };

enum { EPILOGUE_DEFAULT = 1, EPILOGUE_RELU = 2, EPILOGUE_BIAS = 4, EPILOGUE_GELU = 32 };
enum { FILL_MODE_FULL = 2, USUAL_BIAS_TYPE = -1 };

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

/* False unless the matrix is stored by columns, in a strided batch, with any complex parts
 * interleaved. */
static bool read_layout(void *layout, bool transposed, struct matrix *matrix, struct extent *extent)
{
    int32_t order = 0, batch_mode = 0;
    int64_t plane_offset = 0;
    if (!layout)
        return false;
    get_of_layout(layout, LAYOUT_BATCH_MODE, &batch_mode, sizeof batch_mode);
    get_of_layout(layout, LAYOUT_PLANE_OFFSET, &plane_offset, sizeof plane_offset);
    return get_of_layout(layout, LAYOUT_ORDER, &order, sizeof order) && !order && !batch_mode &&
           !plane_offset &&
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
    static const int pointers[] = {DESC_C_SCALE_POINTER, DESC_D_OUT_SCALE_POINTER,
                                   DESC_D_SCALE_POINTER, DESC_AMAX_D_POINTER};
    uintptr_t pointer = 0;
    for (int i = 0; i < COUNT_OF(pointers) && !pointer; i++)
        get_of_operation(operation, pointers[i], &pointer, sizeof pointer);
    int32_t transpose_c = 0, fill_mode = FILL_MODE_FULL;
    get_of_operation(operation, DESC_TRANSC, &transpose_c, sizeof transpose_c);
    get_of_operation(operation, DESC_FILL_MODE, &fill_mode, sizeof fill_mode);
    return !pointer && !transpose_c && fill_mode == FILL_MODE_FULL;
}

/* Scales by blocks are defined for an operand that is contiguous along k. Those for each line and
 * 128 k lie line after line, and the others k after k, padded to a multiple of four. */
static bool lay_out_scale(int32_t mode, const struct product *p, int64_t lines, bool k_major,
                          pumice_gemm_scale *scale)
{
    enum { BLOCK = 128 };
    switch (mode) {
    case SCALE_SCALAR:       return true;
    case SCALE_OUTER_VECTOR: scale->lines = 1; return p->count == 1;
    case SCALE_VECTOR_128:
        scale->lines = 1, scale->depth = BLOCK;
        scale->line_stride = 1, scale->depth_stride = lines;
        return p->count == 1 && k_major && lines % 4 == 0;
    case SCALE_BLOCK_128X128:
        scale->lines = scale->depth = BLOCK;
        scale->line_stride = ((p->k + BLOCK - 1) / BLOCK + 3) / 4 * 4, scale->depth_stride = 1;
        return p->count == 1 && k_major;
    default: return false;
    }
}

/* Only fp8 operands have scales. */
static bool read_scales(void *operation, const struct config *config, struct product *p)
{
    for (int of_b = 0; of_b < 2; of_b++) {
        pumice_gemm_scale *scale = of_b ? &p->b_scale : &p->a_scale;
        int32_t mode = SCALE_SCALAR;
        scale->size = sizeof *scale;
        get_of_operation(operation, of_b ? DESC_B_SCALE_POINTER : DESC_A_SCALE_POINTER,
                         (void *)&scale->data, sizeof scale->data);
        get_of_operation(operation, of_b ? DESC_B_SCALE_MODE : DESC_A_SCALE_MODE, &mode,
                         sizeof mode);
        bool k_major = of_b ? !config->transpose_b : config->transpose_a;
        if (scale->data ? !is_fp8(config->type) ||
                              !lay_out_scale(mode, p, of_b ? p->n : p->m, k_major, scale)
                        : mode != SCALE_SCALAR)
            return false;
    }
    return true;
}

/* By default the bias is of D's type, but for fp8 into f32, where it is bf16. */
static bool read_bias(void *operation, struct product *p)
{
    bool is_bf16 = is_fp8(type_from_cuda(p->a.type)) && p->d.type == CUDA_R_32F;
    int32_t type = USUAL_BIAS_TYPE;
    int64_t step = 0;
    get_of_operation(operation, DESC_BIAS_DATA_TYPE, &type, sizeof type);
    get_of_operation(operation, DESC_BIAS_BATCH_STRIDE, &step, sizeof step);
    return get_of_operation(operation, DESC_BIAS_POINTER, (void *)&p->bias, sizeof p->bias) &&
           p->bias && !step && (type == USUAL_BIAS_TYPE ? !is_bf16 : type == p->d.type);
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
           (p->c.data || (!config.scalars_on_device && scalar_is(&config, p->beta, 0))) &&
           read_scales(operation, &config, p) && read_epilogue(operation, p) &&
           cublas_run(p, &config);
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
