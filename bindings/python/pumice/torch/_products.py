"""Products of two tensors, and their gradients. Without an equation, a product is `matmul`'s."""

from typing import Any

from torch import Tensor

from pumice import _native
from pumice._equations import matmul_equation, parse_equation, sizes_of
from pumice.torch._operators import TORCH, Gradient, operator


def terms_of(equation: str | None, a: Tensor, b: Tensor) -> tuple[list[str], str]:
    return parse_equation(equation or matmul_equation(a.ndim, b.ndim), [a.ndim, b.ndim])


def gradient_by(
    own: Tensor, term: str, factors: str, gradient: Tensor, other: Tensor, allow_tf32: bool
) -> Tensor:
    """`factors` holds the terms of `gradient` and `other`."""
    sizes = dict(zip(term, own.shape, strict=True))
    varying = "".join([letter for letter in sizes if sizes[letter] != 1 and letter in factors])
    sums: Tensor = product(f"{factors}->{varying}", gradient, other, allow_tf32)
    found = dict(zip(varying, sums.shape, strict=True))
    spread = sums.reshape([found.get(letter, 1) for letter in sizes]).expand(list(sizes.values()))
    if len(sizes) == len(term):
        return spread

    whole = own.new_zeros(own.shape)  # of which only a diagonal was read
    steps = dict.fromkeys(sizes, 0)
    for letter, stride in zip(term, whole.stride(), strict=True):
        steps[letter] += stride
    whole.as_strided(list(sizes.values()), list(steps.values())).copy_(spread)
    return whole


def save(ctx: Any, arguments: tuple[Any, ...]) -> None:
    ctx.equation, a, b, ctx.allow_tf32 = arguments
    ctx.save_for_backward(a, b)


def backward(ctx: Any, gradient: Tensor, wants_a: bool, wants_b: bool) -> Any:
    a, b = ctx.saved_tensors
    (a_term, b_term), result = terms_of(ctx.equation, a, b)
    by_a = by_b = None
    if wants_a:
        by_a = gradient_by(a, a_term, f"{result},{b_term}", gradient, b, ctx.allow_tf32)
    if wants_b:
        by_b = gradient_by(b, b_term, f"{result},{a_term}", gradient, a, ctx.allow_tf32)
    return by_a, by_b


def fake_product(equation: str | None, a: Tensor, b: Tensor, _allow_tf32: bool) -> Tensor:
    terms, result = terms_of(equation, a, b)
    sizes = sizes_of(terms, [a.shape, b.shape])
    return a.new_empty([sizes[letter] for letter in result])


@operator(
    "(str? equation, Tensor a, Tensor b, bool allow_tf32) -> Tensor",
    fake_product,
    Gradient(("a", "b"), save, backward),
)
def product(equation: str | None, a: Tensor, b: Tensor, allow_tf32: bool) -> Any:
    return _native.product(TORCH, equation, a, b, allow_tf32)
