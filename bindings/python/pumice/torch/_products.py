"""The operators for products, and their gradients. Without an equation, a product is matmul's."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from pumice import _native
from pumice._equations import matmul_equation, parse_equation, sizes_of
from pumice.torch._operators import (
    OPERATORS,
    TORCH,
    Arguments,
    Gradient,
    is_traced,
    is_transformed,
    operator,
)


def terms_of(equation: str | None, a: Tensor, b: Tensor) -> tuple[list[str], str]:
    return parse_equation(equation or matmul_equation(a.ndim, b.ndim), [a.ndim, b.ndim])


def conjugate(tensor: Tensor) -> Tensor:
    """A view, which a product reads without a copy."""
    return tensor.conj() if tensor.is_complex() else tensor


def gradient_by(
    own: Tensor, term: str, factors: str, gradient: Tensor, other: Tensor, *options: bool
) -> Tensor:
    """`factors` holds the terms of `gradient` and `other`."""
    sizes = dict(zip(term, own.shape, strict=True))
    varying = "".join([letter for letter in sizes if sizes[letter] != 1 and letter in factors])
    sums: Tensor = product(f"{factors}->{varying}", gradient, conjugate(other), *options)
    found = dict(zip(varying, sums.shape, strict=True))
    spread = sums.reshape([found.get(letter, 1) for letter in sizes]).expand(list(sizes.values()))
    if len(sizes) == len(term):
        return spread

    whole = spread.new_zeros(own.shape)  # of which only a diagonal was read
    steps = dict.fromkeys(sizes, 0)
    for letter, stride in zip(term, whole.stride(), strict=True):
        steps[letter] += stride
    whole.as_strided(list(sizes.values()), list(steps.values())).copy_(spread)
    return whole


def save(ctx: Any, arguments: Arguments, _wanted: Sequence[bool]) -> None:
    ctx.equation, a, b, *ctx.options = arguments
    ctx.save_for_backward(a, b)


def backward(ctx: Any, gradient: Tensor, wants_a: bool, wants_b: bool) -> Any:
    a, b = ctx.saved_tensors
    (a_term, b_term), result = terms_of(ctx.equation, a, b)
    by_a = by_b = None
    if wants_a:
        by_a = gradient_by(a, a_term, f"{result},{b_term}", gradient, b, *ctx.options)
    if wants_b:
        by_b = gradient_by(b, b_term, f"{result},{a_term}", gradient, a, *ctx.options)
    return by_a, by_b


def check_alike(first: Tensor, *others: Tensor | None) -> None:
    for other in others:
        if other is not None and (other.dtype, other.device) != (first.dtype, first.device):
            raise TypeError(
                f"one operand is {first.dtype} on {first.device}, "
                f"and another {other.dtype} on {other.device}"
            )


def fake_product(equation: str | None, a: Tensor, b: Tensor, *_: bool) -> Tensor:
    check_alike(a, b)
    terms, result = terms_of(equation, a, b)
    sizes = sizes_of(terms, [a.shape, b.shape])
    for term, operand in zip(terms, (a, b), strict=True):
        for letter, size in zip(term, operand.shape, strict=True):
            if size != sizes[letter] and size != 1:
                raise ValueError(f"the shapes {tuple(a.shape)} and {tuple(b.shape)} do not fit")
    dtype = torch.int32 if a.dtype == torch.int8 else a.dtype
    return a.new_empty([sizes[letter] for letter in result], dtype=dtype)


@operator(
    "(str? equation, Tensor a, Tensor b, bool allow_tf32, bool batch_invariant=False) -> Tensor",
    fake_product,
    Gradient(("a", "b"), save, backward),
)
def product(
    equation: str | None, a: Tensor, b: Tensor, allow_tf32: bool, batch_invariant: bool = False
) -> Any:
    return _native.product(TORCH, equation, a, b, allow_tf32, batch_invariant)


@cache
def kept_one(dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):  # or autograd could not save it later
        return torch.ones((), dtype=dtype, device="cpu")


def one_like(tensor: Tensor) -> Tensor:
    """The factor that makes a sum a product. Making it takes as long as a small sum on the CPU."""
    if is_traced() or is_transformed() or type(tensor) is not Tensor or tensor.device.type != "cpu":
        return tensor.new_ones(())
    return kept_one(tensor.dtype)


# ---- A linear layer ----


def save_layer(ctx: Any, arguments: Arguments, wanted: Sequence[bool]) -> None:
    x, weight, _bias, *ctx.options = arguments
    ctx.save_for_backward(x if wanted[1] else None, weight if wanted[0] else None)


def layer_backward(
    ctx: Any, gradient: Tensor, wants_x: bool, wants_weight: bool, wants_bias: bool
) -> Any:
    x, weight = ctx.saved_tensors
    *batch, columns = gradient.shape
    rows = gradient.reshape(math.prod(batch), columns)
    by_x = by_weight = None
    if wants_x:
        by_x = product(None, rows, conjugate(weight), *ctx.options).view(*batch, weight.shape[1])
    if wants_weight:
        inputs = x.reshape(rows.shape[0], x.shape[-1])
        by_weight = product(None, rows.T, conjugate(inputs), *ctx.options)
    return by_x, by_weight, rows.sum(0) if wants_bias else None


def fake_layer(x: Tensor, weight: Tensor, bias: Tensor | None, *_: bool) -> Tensor:
    check_alike(x, weight, bias)
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


def refuse_forward_mode(_arguments: Arguments) -> None:
    raise NotImplementedError("in forward mode, call pumice.linear and not its operator")


@operator(
    "(Tensor x, Tensor weight, Tensor? bias, bool allow_tf32, bool batch_invariant) -> Tensor",
    fake_layer,
    Gradient(("x", "weight", "bias"), save_layer, layer_backward, refuse_forward_mode),
)
def layer(x: Tensor, weight: Tensor, bias: Tensor | None, *options: bool) -> Any:
    return _native.linear(TORCH, x, weight, bias, *options)


def count_product_flops(equation: str | None, a: Any, b: Any, *_: Any, **_named: Any) -> int:
    """From the operands' shapes, for FlopCounterMode."""
    ranks = [len(a), len(b)]
    terms, _result = parse_equation(equation or matmul_equation(*ranks), ranks)
    return 2 * math.prod(sizes_of(terms, [a, b]).values())


if OPERATORS:
    from torch.utils.flop_counter import register_flop_formula

    register_flop_formula(torch.ops.pumice.product)(count_product_flops)
    register_flop_formula(torch.ops.pumice.layer)(
        lambda x, weight, *_, **_named: 2 * math.prod(x) * weight[0]
    )
