"""The operators for scaled and grouped products, and their gradients.

The gradients are those of widening each operand, multiplying it by its scales, and then taking an
ordinary product. They are computed in that way too, in the type of the result.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pumice import _native
from pumice._libraries import name_of_type
from pumice.torch._operators import OPERATORS, TORCH, Arguments, Gradient, operator
from pumice.torch._products import conjugate, product

BLOCK = 128
ROWS, COLUMNS = -2, -1  # the axis of `a`, and of `b`, that is not k
SCALES = "Tensor? a_scale, Tensor? b_scale"

Multiply = Callable[[Tensor, Tensor], Tensor]


# ---- Gradients ----


def shape_as(operand: Tensor, scale: Tensor, lines: int) -> list[int]:
    """The scale's shape, with an axis for each of the operand's."""
    if scale.ndim == operand.ndim:
        return list(scale.shape)
    shape = [1] * operand.ndim
    if operand.ndim == 3 and scale.ndim:
        shape[0] = scale.shape[0]
    if scale.ndim == operand.ndim - 1:
        shape[lines] = scale.shape[-1]
    return shape


def spread(scale: Tensor, operand: Tensor, lines: int) -> Tensor:
    """The scale in a form that broadcasts to the operand."""
    scale = scale.reshape(shape_as(operand, scale, lines))
    for axis in (ROWS, COLUMNS):
        if scale.shape[axis] != 1 and scale.shape[axis] != operand.shape[axis]:
            scale = scale.repeat_interleave(BLOCK, axis).narrow(axis, 0, operand.shape[axis])
    return scale


def sum_by_scale(values: Tensor, scale: Tensor, lines: int) -> Tensor:
    """The reverse of `spread`: the sum of the values that each scale is spread over."""
    shape = shape_as(values, scale, lines)
    for axis in (ROWS, COLUMNS):
        if shape[axis] != 1 and shape[axis] != values.shape[axis]:
            padding = [0, 0] * (axis == ROWS) + [0, -values.shape[axis] % BLOCK]
            values = torch.nn.functional.pad(values, padding).unflatten(axis, (-1, BLOCK)).sum(axis)
    return values.sum_to_size(shape).reshape(scale.shape)


def widened(operand: Tensor, scale: Tensor | None, lines: int, dtype: torch.dtype) -> Tensor:
    if scale is not None:
        operand = operand.float() * spread(scale, operand, lines)
    return operand.to(dtype)


def through_scale(
    by_widened: Tensor, operand: Tensor, scale: Tensor | None, lines: int, wanted: Sequence[bool]
) -> tuple[Tensor | None, Tensor | None]:
    """The gradients of an operand and of its scale, from that of `widened`."""
    if scale is None:
        return by_widened.to(operand.dtype), None
    return (
        widened(by_widened, scale, lines, operand.dtype) if wanted[0] else None,
        sum_by_scale(by_widened.float() * operand.float(), scale, lines) if wanted[1] else None,
    )


def product_like(operand: Tensor, left: Tensor, right: Tensor, multiply: Multiply) -> Tensor:
    """`left @ right`, transposed in memory if the operand is, so that autograd need not copy it."""
    if operand.stride(ROWS) == 1:
        return multiply(right.mT, left.mT).mT
    return multiply(left, right)


def gradients(
    multiply: Multiply, operands: Sequence[Any], gradient: Tensor, wanted: Sequence[bool]
) -> tuple[Any, ...]:
    """Those of `operands`, which are `a`, `b` and their scales."""
    a, b, a_scale, b_scale = operands
    by_a = by_b = by_a_scale = by_b_scale = None
    if any(wanted[0::2]):
        other = conjugate(widened(b, b_scale, COLUMNS, gradient.dtype))
        by_widened = product_like(a, gradient, other.mT, multiply)
        by_a, by_a_scale = through_scale(by_widened, a, a_scale, ROWS, wanted[0::2])
    if any(wanted[1::2]):
        other = conjugate(widened(a, a_scale, ROWS, gradient.dtype))
        by_widened = product_like(b, other.mT, gradient, multiply)
        by_b, by_b_scale = through_scale(by_widened, b, b_scale, COLUMNS, wanted[1::2])
    return by_a, by_b, by_a_scale, by_b_scale


# ---- What tracers see ----


def result_type(a: Tensor, b: Tensor, is_scaled: bool) -> torch.dtype:
    wider = a if a.element_size() >= b.element_size() else b
    if wider.element_size() > 1:
        return wider.dtype
    return torch.int32 if wider.dtype == torch.int8 and not is_scaled else torch.float32


def check_operands(a: Tensor, b: Tensor, ranks: Sequence[int]) -> None:
    if a.device != b.device:
        raise ValueError(f"`b` is on {b.device}, and `a` on {a.device}")
    if a.ndim not in ranks or b.ndim not in ranks or a.shape[-1] != b.shape[-2]:
        raise ValueError(f"the shapes {tuple(a.shape)} and {tuple(b.shape)} do not fit")


def count_flops(a: Any, b: Any, *_: Any, **_named: Any) -> int:
    """From the operands' shapes, for FlopCounterMode."""
    return 2 * math.prod(a if len(b) == 3 else a[-2:]) * int(b[-1])


# ---- Scaled products ----


def save_scaled(ctx: Any, arguments: Arguments, _wanted: Sequence[bool]) -> None:
    ctx.save_for_backward(*arguments[:4])
    ctx.batch_invariant = arguments[-1]


def scaled_backward(ctx: Any, gradient: Tensor, *wanted: bool) -> Any:
    def multiply(a: Tensor, b: Tensor) -> Any:
        return product(None, a, b, False, ctx.batch_invariant)

    by_bias = gradient.sum(0) if wanted[4] else None
    return *gradients(multiply, ctx.saved_tensors, gradient, wanted[:4]), by_bias


def refuse_bias(arguments: Arguments) -> None:
    if arguments[4] is not None:
        raise NotImplementedError("in forward mode, call pumice.scaled_matmul and not its operator")


def fake_scaled(a: Tensor, b: Tensor, *others: Any) -> Tensor:
    check_operands(a, b, [2])
    return a.new_empty((a.shape[0], b.shape[1]), dtype=others[3] or result_type(a, b, True))


@operator(
    f"(Tensor a, Tensor b, {SCALES}, Tensor? bias, ScalarType? out_dtype, bool batch_invariant)"
    " -> Tensor",
    fake_scaled,
    Gradient(("a", "b", "a_scale", "b_scale", "bias"), save_scaled, scaled_backward, refuse_bias),
)
def scaled_product(
    a: Tensor, b: Tensor, a_scale: Any, b_scale: Any, bias: Any, out_dtype: Any, invariant: bool
) -> Any:
    return _native.scaled(TORCH, a, b, a_scale, b_scale, bias, name_of_type(out_dtype), invariant)


# ---- Grouped products ----


def save_grouped(ctx: Any, arguments: Arguments, _wanted: Sequence[bool]) -> None:
    ctx.save_for_backward(*arguments[:5])
    ctx.options = arguments[6:]


def grouped_backward(ctx: Any, gradient: Tensor, *wanted: bool) -> Any:
    a, b, ends, a_scale, b_scale = ctx.saved_tensors
    if a.ndim == b.ndim == 2 and (a_scale is not None or b_scale is not None):
        raise NotImplementedError(
            "scaled groups along k have no gradient; widen and scale the operands yourself"
        )

    def multiply(a: Tensor, b: Tensor) -> Any:
        return grouped_product(a, b, ends, None, None, None, *ctx.options)

    return gradients(multiply, (a, b, a_scale, b_scale), gradient, wanted)


def fake_grouped(
    a: Tensor, b: Tensor, ends: Any, a_scale: Any, b_scale: Any, out_dtype: Any, *_: bool
) -> Tensor:
    check_operands(a, b, [2, 3])
    if (ends is None) != (a.ndim == b.ndim == 3):
        raise ValueError("`ends` must be None if, and only if, both operands have three axes")
    groups = [(a if ends is None else ends).shape[0]] if a.ndim == b.ndim else []
    dtype = out_dtype or result_type(a, b, a_scale is not None or b_scale is not None)
    return a.new_empty((*groups, a.shape[-2], b.shape[-1]), dtype=dtype)


@operator(
    f"(Tensor a, Tensor b, Tensor? ends, {SCALES}, ScalarType? out_dtype, bool allow_tf32, "
    "bool batch_invariant) -> Tensor",
    fake_grouped,
    Gradient(("a", "b", "a_scale", "b_scale"), save_grouped, grouped_backward),
)
def grouped_product(
    a: Tensor, b: Tensor, ends: Any, a_scale: Any, b_scale: Any, out_dtype: Any, *options: bool
) -> Any:
    return _native.grouped(TORCH, a, b, ends, a_scale, b_scale, name_of_type(out_dtype), *options)


if OPERATORS:
    from torch.utils.flop_counter import register_flop_formula

    register_flop_formula(torch.ops.pumice.scaled_product)(count_flops)
    register_flop_formula(torch.ops.pumice.grouped_product)(count_flops)
