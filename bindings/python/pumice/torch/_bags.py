"""Embedding bags over one tensor, and their gradients."""

from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pumice import _native
from pumice._bags import POOLINGS, Lookup
from pumice.torch._operators import TORCH, Gradient, is_compiling, operator

# The arguments that follow the table in a Lookup.
BAGS = "Tensor indices, Tensor? offsets, Tensor? weights, SymInt batch, int pooling, int? padding"

NO_UPDATE = (0, 0.0, 0.0, None)
ADD = (1, -1.0, 0.0, None)  # SGD at a rate of -1, which turns a table of zeros into the gradient


def sum_by_row(gradient: Tensor, lookup: Lookup) -> tuple[int, Tensor, Tensor, Tensor]:
    """Room for so many rows; how many are used; their numbers; and their gradients."""
    weight, indices = lookup[:2]
    room = min(indices.numel(), len(weight))
    count, rows = (
        indices.new_zeros(1, dtype=torch.int64),
        indices.new_empty(room, dtype=torch.int64),
    )
    entries = (room, count, rows, weight.new_empty((room, weight.shape[1]), dtype=torch.float32))
    if room and gradient.numel():
        _native.backward(TORCH, lookup, gradient, NO_UPDATE, entries, None)
    return entries


def fake_dense(gradient: Tensor, rows: int, *_: Any) -> Tensor:
    return gradient.new_empty((rows, gradient.shape[1]))


@operator(f"(Tensor gradient, SymInt rows, Tensor? weight, {BAGS}) -> Tensor", fake_dense)
def dense_gradient(gradient: Tensor, rows: int, weight: Tensor | None, *bags: Any) -> Tensor:
    """Only max pooling needs `weight`, to find its winners again."""
    result = gradient.new_zeros((rows, gradient.shape[1]))
    if not gradient.numel() or not bags[0].numel():
        return result
    if bags[4] == POOLINGS["max"]:
        entries = sum_by_row(gradient, cast(Lookup, (weight, *bags)))
        _native.backward(TORCH, (result, *bags), None, ADD, entries, None)
    else:
        _native.backward(TORCH, (result, *bags), gradient, ADD, None, None)
    return result


def sparse_gradient(gradient: Tensor, lookup: Lookup) -> Any:
    weight = lookup[0]
    _, count, rows, values = sum_by_row(gradient, lookup)
    used = int(count)
    result = torch.ops.aten._sparse_coo_tensor_unsafe(
        rows[None, :used].clone(),
        values[:used].to(weight.dtype),
        weight.shape,
        dtype=weight.dtype,
        layout=torch.sparse_coo,
        device=weight.device,
    )
    return result._coalesced_(True)


def fake_weights(_gradient: Tensor, _weight: Tensor, *bags: Any) -> Any:
    return bags[2].new_empty(bags[2].shape)


@operator(f"(Tensor gradient, Tensor weight, {BAGS}) -> Tensor", fake_weights)
def weights_gradient(gradient: Tensor, weight: Tensor, *bags: Any) -> Any:
    result = bags[2].new_zeros(bags[2].shape)
    if result.numel() and gradient.numel():
        _native.backward(TORCH, (weight, *bags), gradient, NO_UPDATE, None, result)
    return result


def frequencies(indices: Tensor) -> Tensor:
    """How often each index occurs."""
    indices = indices.contiguous()
    ordered = indices.flatten().sort().values
    first = torch.searchsorted(ordered, indices)
    return (torch.searchsorted(ordered, indices, right=True) - first).float()


def save(ctx: Any, arguments: tuple[Any, ...]) -> None:
    """A table that is saved may not change before the backward pass, so few are."""
    ctx.by_frequency, sparse, weight, indices, offsets, weights, *ctx.rest = arguments
    reads_table = ctx.rest[1] == POOLINGS["max"] or ctx.needs_input_grad[5]
    ctx.save_for_backward(weight if reads_table else None, indices, offsets, weights)
    ctx.rows, ctx.sparse_table = weight.shape[0], weight.detach() if sparse else None


@once_differentiable
def backward(ctx: Any, gradient: Tensor) -> Any:
    weight, indices, offsets, weights = ctx.saved_tensors
    by_table = by_weights = None
    if ctx.needs_input_grad[5]:
        by_weights = weights_gradient(gradient, weight, indices, offsets, weights, *ctx.rest)
    if ctx.needs_input_grad[2]:
        if ctx.by_frequency:
            weights = (1 if weights is None else weights) / frequencies(indices)
        bags = (indices, offsets, weights, *ctx.rest)
        if ctx.sparse_table is None:
            by_table = dense_gradient(gradient, ctx.rows, weight, *bags)
        else:
            by_table = sparse_gradient(gradient, (ctx.sparse_table, *bags))
    return None, None, by_table, None, None, by_weights, None, None, None


def fake_pool(_by_frequency: bool, _sparse: bool, weight: Tensor, *bags: Any) -> Tensor:
    return weight.new_empty((bags[3], weight.shape[1]))


@operator(
    f"(bool by_frequency, bool sparse, Tensor weight, {BAGS}) -> Tensor",
    fake_pool,
    Gradient((2, 5), save, backward),
)
def pool(_by_frequency: bool, _sparse: bool, weight: Tensor, *bags: Any) -> Any:
    return _native.embed(TORCH, (weight, *bags))


def embed(
    lookup: Lookup, max_norm: float | None, norm_type: float, by_frequency: bool, sparse: bool
) -> Any:
    weight, indices, offsets, weights, batch, pooling, padding = lookup
    if max_norm is not None:
        torch.embedding_renorm_(weight.detach(), indices, max_norm, norm_type)
    if isinstance(weights, Tensor):
        weights = weights.float()
    # A compiled graph cannot have a sparse gradient.
    call = (
        torch.compiler.disable(pool) if sparse and weight.requires_grad and is_compiling() else pool
    )
    return call(by_frequency, sparse, weight, indices, offsets, weights, batch, pooling, padding)
