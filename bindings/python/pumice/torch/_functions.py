"""The package's functions on tensors, down to the operators: autocast, nested tensors, max_norm."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy

from pumice._bags import check_weights, count_bags, padding_row, renorm_rows
from pumice._equations import parse_equation
from pumice._libraries import not_an_array, rank_of
from pumice._native import POOLINGS
from pumice._products import contract_all, is_layer, linear_in_steps
from pumice.torch._bags import NO_POOLING, pool
from pumice.torch._operators import composite, is_transformed
from pumice.torch._private import (
    autocast_type,
    is_compiling,
    is_exporting,
    is_jit_tracing,
    may_autocast,
    may_be_jit_tracing,
)
from pumice.torch._products import layer, product
from pumice.torch._scaled_products import SCALES, grouped_product, result_type, scaled_product

OPTIONS = "bool allow_tf32, bool batch_invariant"
RENORM = "float? max_norm, float norm_type"


def is_recorded(*operands: object) -> object:
    """Whether torch.fx or torch.jit.trace is at work, which must record a function whole."""
    if is_compiling():
        return False
    for operand in operands:
        if type(operand) is not Tensor and isinstance(operand, Proxy):
            return True
    return may_be_jit_tracing() and is_jit_tracing()


def autocast(*operands: Any) -> Sequence[Any]:
    """Casts a product's operands as autocast would for PyTorch's own."""
    dtype = autocast_type(operands[0].device.type)
    if dtype is None:
        return operands
    casts = (torch.float32, torch.float16, torch.bfloat16)
    return [one.to(dtype) if getattr(one, "dtype", None) in casts else one for one in operands]


def is_jagged(tensor: Any) -> bool:
    if not getattr(tensor, "is_nested", False):
        return False
    if tensor.layout == torch.strided or tensor.lengths() is not None:
        raise TypeError("Pumice takes nested tensors only with layout=torch.jagged, and no gaps")
    return True


def on_values(function: Callable[[Tensor], Tensor], jagged: Any) -> Any:
    """Applies a function of rows to those of a nested tensor."""
    if isinstance(jagged.shape[1], int):
        raise TypeError("a nested tensor must be jagged in its second axis")
    return torch.nested.nested_tensor_from_jagged(function(jagged.values()), jagged.offsets())


# ---- Products ----


@composite(f"(Tensor a, Tensor b, {OPTIONS}) -> Tensor")
def matmul(a: Tensor, b: Tensor, *options: bool) -> Any:
    if is_recorded(a, b):
        return torch.ops.pumice.matmul(a, b, *options)
    if is_jagged(a) and a.ndim > 2 and b.ndim == 2:
        return on_values(lambda values: matmul(values, b, *options), a)
    if may_autocast():
        a, b = autocast(a, b)
    return product(None, a, b, *options)


@composite(f"(str equation, Tensor[] operands, {OPTIONS}) -> Tensor")
def einsum(equation: str, operands: list[Tensor], *options: bool) -> Any:
    if is_recorded(*operands):
        return torch.ops.pumice.einsum(equation, operands, *options)
    if "..." in equation and "->" in equation and "..." not in equation.partition("->")[2]:
        # PyTorch sums over those axes, where NumPy refuses.
        terms, _ = parse_equation(f"{equation}...", [rank_of(operand) for operand in operands])
        equation = f"{','.join(terms)}->{equation.partition('->')[2]}"
    if may_autocast() and (operands[0].is_cuda or sums_a_shared_axis(equation, operands)):
        operands = list(autocast(*operands))
    return contract_all(equation, operands, *options)


def sums_a_shared_axis(equation: str, operands: Sequence[Tensor]) -> bool:
    """On the CPU, autocast leaves alone an einsum that has no matrix product in it."""
    terms, result = parse_equation(equation, [rank_of(operand) for operand in operands])
    summed = [letter for term in terms for letter in set(term) if letter not in result]
    return len(set(summed)) < len(summed)


@composite(f"(Tensor x, Tensor weight, Tensor? bias, {OPTIONS}) -> Tensor")
def linear(x: Tensor, weight: Tensor, bias: Any, *options: bool) -> Any:
    if is_recorded(x, weight, bias):
        return torch.ops.pumice.linear(x, weight, bias, *options)
    if is_jagged(x):
        return on_values(lambda values: linear(values, weight, bias, *options), x)
    if may_autocast():
        weight, x, bias = autocast(weight, x, bias)
    if is_layer(x, weight, bias) and not is_transformed():
        return layer(x, weight, bias, *options)
    return linear_in_steps(x, weight, bias, *options)


@composite(
    f"(Tensor a, Tensor b, {SCALES}, Tensor? bias, ScalarType? out_dtype, bool batch_invariant)"
    " -> Tensor"
)
def scaled_matmul(
    a: Tensor, b: Tensor, a_scale: Any, b_scale: Any, bias: Any, *options: Any
) -> Any:
    if is_recorded(a, b, a_scale, b_scale, bias):
        return torch.ops.pumice.scaled_matmul(a, b, a_scale, b_scale, bias, *options)
    if may_autocast():
        a, b = autocast(a, b)
        if bias is not None and autocast_type(a.device.type):
            bias = bias.to(options[0] or result_type(a, b, is_scaled=True))
    if bias is not None and is_transformed():  # whose rule for forward mode needs a linear call
        return scaled_product(a, b, a_scale, b_scale, None, *options) + bias
    return scaled_product(a, b, a_scale, b_scale, bias, *options)


@composite(
    f"(Tensor a, Tensor b, Tensor? ends, {SCALES}, ScalarType? out_dtype, {OPTIONS}) -> Tensor"
)
def grouped_matmul(a: Tensor, b: Tensor, *others: Any) -> Any:
    if is_recorded(a, b, *others[:3]):
        return torch.ops.pumice.grouped_matmul(a, b, *others)
    if may_autocast():
        a, b = autocast(a, b)
    return grouped_product(a, b, *others)


# ---- Lookups ----


def renorm(table: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    """On a GPU, PyTorch's own kernel knows only two norms, and a bad index would be fatal to it."""
    if norm_type not in (1, 2):
        renorm_rows(torch, table, indices, max_norm, norm_type)
    elif table.shape[0]:
        torch.embedding_renorm_(table, indices.clamp(0, table.shape[0] - 1), max_norm, norm_type)


def sparse_pool(table: Tensor) -> Any:
    """A compiled graph cannot have a sparse gradient, so a call that makes one runs outside it."""
    runs_outside = is_compiling() and table.requires_grad and torch.is_grad_enabled()
    return torch.compiler.disable(pool) if runs_outside and not is_exporting() else pool


@composite(
    f"(Tensor input, Tensor weight, Tensor? offsets, {RENORM}, bool by_frequency, str mode, "
    "bool sparse, Tensor? weights, bool include_last_offset, int? padding_idx) -> Tensor"
)
def embedding_bag(*arguments: Any) -> Any:
    indices, table, offsets, max_norm, norm_type, by_frequency, mode, sparse = arguments[:8]
    weights, include_last_offset, padding = arguments[8:]
    if is_recorded(indices, table, offsets, weights):
        return torch.ops.pumice.embedding_bag(*arguments)
    if is_jagged(indices):
        offsets, include_last_offset = indices.offsets(), True
        indices, weights = indices.values(), None if weights is None else weights.values()
    batch = count_bags(indices, offsets, include_last_offset)
    if weights is not None:
        check_weights(indices, weights)
        if isinstance(weights, Tensor):  # what is not is left for the extension to refuse
            weights = weights.double() if table.dtype == torch.float64 else weights.float()
    if padding is not None:
        padding = padding_row(padding, table)
    if max_norm is not None:
        renorm(table.detach(), indices, max_norm, norm_type)
    return (sparse_pool(table) if sparse else pool)(
        by_frequency, sparse, table, indices, offsets, weights, batch, POOLINGS[mode], padding
    )


@composite(
    f"(Tensor input, Tensor weight, int? padding_idx, {RENORM}, bool by_frequency, bool sparse)"
    " -> Tensor"
)
def embedding(indices: Tensor, table: Tensor, *options: Any) -> Any:
    """As torch.nn.functional.embedding, with all its arguments given."""
    if is_recorded(indices, table):
        return torch.ops.pumice.embedding(indices, table, *options)
    if is_jagged(indices):
        return on_values(lambda values: embedding(values, table, *options), indices)
    if not isinstance(indices, Tensor):
        raise not_an_array(indices)
    padding, max_norm, norm_type, by_frequency, sparse = options
    if padding is not None:
        padding = padding_row(padding, table)
    if max_norm is not None:
        renorm(table.detach(), indices, max_norm, norm_type)
    rows = (sparse_pool(table) if sparse else pool)(
        by_frequency, sparse, table, indices, None, None, indices.numel(), NO_POOLING, padding
    )
    return rows.view(*indices.shape, table.shape[1])
