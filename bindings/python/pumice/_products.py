"""Matrix products and contractions."""

from typing import Any

import pumice
from pumice import _native
from pumice._equations import next_pair, parse_equation, sizes_of
from pumice._libraries import Array, is_tensor, library_of, rank_of


def product(equation: str | None, a: Any, b: Any, allow_tf32: bool, batch_invariant: bool) -> Any:
    """Of two operands. Without an equation it is `matmul`'s."""
    if is_tensor(a):
        return pumice.torch._products.product(equation, a, b, allow_tf32, batch_invariant)
    return _native.product(library_of(a), equation, a, b, allow_tf32, batch_invariant)


def matmul(a: Array, b: Array, *, allow_tf32: bool = False, batch_invariant: bool = False) -> Array:
    """`a @ b`, with NumPy's and PyTorch's rules for vectors and for batches.

    Both are float16, bfloat16, float32, float64, complex64 or complex128, with any strides.
    Products of the first two are summed in float32. Two int8 operands give exact int32 sums.

    `allow_tf32` lets float32 operands be rounded to 11 bits, if that is faster.
    With `batch_invariant`, a row of the result has the same bits whatever other rows come with it.
    """
    result: Array
    if is_tensor(a):
        result = pumice.torch._functions.matmul(a, b, allow_tf32, batch_invariant)
    else:
        result = _native.product(library_of(a), None, a, b, allow_tf32, batch_invariant)
    return result


def linear(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    allow_tf32: bool = False,
    batch_invariant: bool = False,
) -> Array:
    """`x @ weight.T + bias`, as `torch.nn.functional.linear`, with `matmul`'s options.

    A bias with a value for each column is added by the same kernel, before the result is rounded.
    The types are `matmul`'s, but for int8.
    """
    result: Array
    if is_tensor(weight):
        result = pumice.torch._functions.linear(x, weight, bias, allow_tf32, batch_invariant)
    elif is_layer(x, weight, bias):
        result = _native.linear(library_of(x), x, weight, bias, allow_tf32, batch_invariant)
    else:
        result = linear_in_steps(x, weight, bias, allow_tf32, batch_invariant)
    return result


def is_layer(x: Any, weight: Any, bias: Any) -> bool:
    """Whether `linear`'s operands are a matrix of weights, and a bias for each of its rows."""
    rank = rank_of(weight)
    if not rank_of(x) or rank not in (1, 2) or x.shape[-1] != weight.shape[-1]:
        raise ValueError(
            f"`x` has the shape {tuple(x.shape)}, and `weight` {tuple(weight.shape)}: "
            "their last axes must be equally long, and `weight` must have one or two"
        )
    return rank == 2 and (bias is None or (rank_of(bias) == 1 and bias.shape[0] == weight.shape[0]))


def linear_in_steps(x: Any, weight: Any, bias: Any, *options: bool) -> Any:
    """For a vector of weights, or a bias that is broadcast."""
    result = product(None, x, weight.T if weight.ndim == 2 else weight, *options)
    return result if bias is None else result + bias


def einsum(
    equation: str, *operands: Array, allow_tf32: bool = False, batch_invariant: bool = False
) -> Array:
    """As `numpy.einsum`, with `matmul`'s arithmetic and options, and its types but for int8.

    More than two operands are taken in pairs, in the order of least work. With `batch_invariant`
    they are taken from left to right, so that the order does not depend on their sizes.
    """
    if not isinstance(equation, str):
        raise TypeError(f"the equation must be a string, not a {type(equation)}")
    in_pytorch = operands and is_tensor(operands[0])
    contract = pumice.torch._functions.einsum if in_pytorch else contract_all
    result: Array = contract(equation, list(operands), allow_tf32, batch_invariant)
    return result


def contract_all(equation: str, arrays: list[Any], allow_tf32: bool, batch_invariant: bool) -> Any:
    options = allow_tf32, batch_invariant
    if len(arrays) == 2:
        return product(equation, arrays[0], arrays[1], *options)
    terms, result = parse_equation(equation, [rank_of(array) for array in arrays])
    if len(arrays) == 1:
        a = arrays[0]
        one = pumice.torch._products.one_like(a) if is_tensor(a) else library_of(a).one(a)
        return product(f"{terms[0]},->{result}", a, one, *options)

    sizes = sizes_of(terms, [array.shape for array in arrays])
    terms = list(terms)  # torch.compile cannot change a list that str.split made
    if batch_invariant:  # every pair then looks as good as the first
        sizes = dict.fromkeys(sizes, 1)
    while len(arrays) > 2:
        first, second, term = next_pair(terms, result, sizes)
        b, b_term = arrays.pop(second), terms.pop(second)
        arrays[first] = product(f"{terms[first]},{b_term}->{term}", arrays[first], b, *options)
        terms[first] = term
    return product(f"{terms[0]},{terms[1]}->{result}", arrays[0], arrays[1], *options)
