"""Matrix products and contractions."""

from typing import Any

import pumice
from pumice import _native
from pumice._equations import next_pair, parse_equation, sizes_of
from pumice._libraries import Array, is_tensor, library_of, rank_of


def product(equation: str | None, a: Any, b: Any, allow_tf32: bool) -> Any:
    """Of two operands. Without an equation it is `matmul`'s."""
    if is_tensor(a):
        return pumice.torch._products.product(equation, a, b, allow_tf32)
    return _native.product(library_of(a), equation, a, b, allow_tf32)


def matmul(a: Array, b: Array, *, allow_tf32: bool = False) -> Array:
    """`a @ b`, with NumPy's and PyTorch's rules for vectors and for batches.

    Both are float16, bfloat16, float32 or float64, with any strides. Products of the first two are
    summed in float32. `allow_tf32` lets float32 operands be rounded to 11 bits, if that is faster.
    """
    result: Array = product(None, a, b, allow_tf32)
    return result


def einsum(equation: str, *operands: Array, allow_tf32: bool = False) -> Array:
    """As `numpy.einsum`, with `matmul`'s types and arithmetic.

    More than two operands are taken in pairs, the smallest product first.
    """
    if not isinstance(equation, str):
        raise TypeError(f"the equation must be a string, not a {type(equation)}")
    result: Array = contract_all(equation, list(operands), allow_tf32)
    return result


def contract_all(equation: str, arrays: list[Any], allow_tf32: bool) -> Any:
    if len(arrays) == 2:
        return product(equation, arrays[0], arrays[1], allow_tf32)
    terms, result = parse_equation(equation, [rank_of(array) for array in arrays])
    if len(arrays) == 1:
        a = arrays[0]
        one = a.new_ones(()) if is_tensor(a) else library_of(a).one(a)
        return product(f"{terms[0]},->{result}", a, one, allow_tf32)

    sizes = sizes_of(terms, [array.shape for array in arrays])
    while len(arrays) > 2:
        first, second, term = next_pair(terms, result, sizes)
        b, b_term = arrays.pop(second), terms.pop(second)
        arrays[first] = product(f"{terms[first]},{b_term}->{term}", arrays[first], b, allow_tf32)
        terms[first] = term
    return product(f"{terms[0]},{terms[1]}->{result}", arrays[0], arrays[1], allow_tf32)
