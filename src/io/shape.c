/* Shapes, and their sizes. */
#include <inttypes.h>

#include "base/text.h"
#include "base/util.h"
#include "io/formats.h"

/* Sizes of zero count as one in the check, so that no product of the others can overflow. */
pumice_status tensor_measure(struct tensor *tensor, int64_t *bytes)
{
    int64_t bound = 1;
    tensor->count = 1;
    for (int i = 0; i < tensor->rank; i++) {
        if (!extent_fits(bound, MAX(tensor->shape[i], 1), tensor->stored.bytes))
            return BAD_FILE("the shape %s is impossibly large", tensor_shape_text(tensor).text);
        bound *= MAX(tensor->shape[i], 1);
        tensor->count *= tensor->shape[i];
    }
    *bytes = tensor->count * tensor->stored.bytes;
    return PUMICE_OK;
}

int64_t shape_count(int rank, const int64_t *shape)
{
    int64_t count = 1;
    for (int i = 0; i < rank; i++)
        count *= shape[i];
    return count;
}

int64_t array_bytes(const struct array_form *form)
{
    return shape_count(form->rank, form->shape) * pumice_type_bytes(form->type);
}

struct shape_text tensor_shape_text(const struct tensor *tensor)
{
    struct shape_text shape = {"("};
    for (int i = 0; i < tensor->rank; i++)
        text_append(shape.text, sizeof shape.text, "%s%" PRId64, i ? ", " : "", tensor->shape[i]);
    text_append(shape.text, sizeof shape.text, ")");
    return shape;
}
