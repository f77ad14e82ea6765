"""Products of 8-bit operands with their scales, and groups whose sizes only the device knows."""

from typing import Any

import pumice
from pumice import _native
from pumice._libraries import Array, is_tensor, library_of, name_of_type


def scaled_matmul(
    a: Array,
    b: Array,
    a_scale: Array | None,
    b_scale: Array | None,
    bias: Array | None = None,
    *,
    out_dtype: Any = None,
    batch_invariant: bool = False,
) -> Array:
    """`(a * a_scale) @ (b * b_scale) + bias`, for `a` of shape (m, k) and `b` of shape (k, n).

    Both are float8, in any two formats, or both are int8, or one is float16 or bfloat16 and the
    other has 8 bits. An 8-bit operand's scale is None, or float32 as PyTorch's `_scaled_mm` takes
    it: one value; (m, 1) or (1, n); or a matrix with a value for every 128 k, and for every row or
    column or every 128 of them.

    The result and the bias have `out_dtype`: float16, bfloat16 or float32. By default that is the
    16-bit operand's type, or else float32.
    """
    operands = a, b, a_scale, b_scale, bias
    result: Array
    if is_tensor(a):
        result = pumice.torch._functions.scaled_matmul(*operands, out_dtype, batch_invariant)
    else:
        result = _native.scaled(library_of(a), *operands, name_of_type(out_dtype), batch_invariant)
    return result


def grouped_matmul(
    a: Array,
    b: Array,
    ends: Array | None,
    a_scale: Array | None = None,
    b_scale: Array | None = None,
    *,
    out_dtype: Any = None,
    allow_tf32: bool = False,
    batch_invariant: bool = False,
) -> Array:
    """A product for each group, as PyTorch's `_grouped_mm`. The host never reads `ends`.

    `ends` is an int32 vector that divides one axis: group g has the part from `ends[g - 1]`, or 0,
    up to `ends[g]`. The operands' shapes say which axis that is::

        a               b               divided   the result
        (m, k)          (groups, k, n)  m         (m, n)
        (m, k)          (k, n)          k         (groups, m, n)
        (groups, m, k)  (k, n)          n         (m, n)
        (groups, m, k)  (groups, k, n)  none      (groups, m, n), with `ends` None

    Rows or columns past the last end are zeros. The types are `matmul`'s real ones, or
    `scaled_matmul`'s. Scales are the latter's, with an axis of groups if their operand has one, or
    as PyTorch's `_scaled_grouped_mm` takes them.
    """
    operands, options = (a, b, ends, a_scale, b_scale), (allow_tf32, batch_invariant)
    result: Array
    if is_tensor(a):
        result = pumice.torch._functions.grouped_matmul(*operands, out_dtype, *options)
    else:
        result = _native.grouped(library_of(a), *operands, name_of_type(out_dtype), *options)
    return result
