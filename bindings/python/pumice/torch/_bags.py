"""Embedding bags over one tensor, and their gradients."""

from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pumice import _native
from pumice._bags import POOLINGS, Lookup, shorten_rows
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
    by_frequency, sparse, weight, indices, offsets, weights, batch, pooling, padding = arguments
    reads_table = pooling == POOLINGS["max"] or (weights is not None and weights.requires_grad)
    ctx.save_for_backward(weight if reads_table else None, indices, offsets, weights)
    sparse_table = weight.detach() if sparse else None
    ctx.rest = by_frequency, sparse_table, weight.shape[0], batch, pooling, padding


@once_differentiable
def backward(ctx: Any, gradient: Tensor, wants_table: bool, wants_weights: bool) -> Any:
    weight, indices, offsets, weights = ctx.saved_tensors
    by_frequency, sparse_table, rows, *rest = ctx.rest
    by_table = by_weights = None
    if wants_weights:
        by_weights = weights_gradient(gradient, weight, indices, offsets, weights, *rest)
    if wants_table:
        if by_frequency:
            weights = (1 if weights is None else weights) / frequencies(indices)
        bags = (indices, offsets, weights, *rest)
        if sparse_table is None:
            by_table = dense_gradient(gradient, rows, weight, *bags)
        else:
            by_table = sparse_gradient(gradient, (sparse_table, *bags))
    return by_table, by_weights


def fake_pool(_by_frequency: bool, _sparse: bool, weight: Tensor, *bags: Any) -> Tensor:
    return weight.new_empty((bags[3], weight.shape[1]))


@operator(
    f"(bool by_frequency, bool sparse, Tensor weight, {BAGS}) -> Tensor",
    fake_pool,
    Gradient((2, 5), save, backward),
)
def pool(_by_frequency: bool, _sparse: bool, *lookup: Any) -> Any:
    return _native.embed(TORCH, lookup)


def limit_norms(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    """On a GPU, PyTorch's own kernel knows only two norms, and a bad index would be fatal to it."""
    if norm_type not in (1, 2):
        shorten_rows(torch, weight, indices, max_norm, norm_type)
    elif len(weight):
        torch.embedding_renorm_(weight, indices.clamp(0, len(weight) - 1), max_norm, norm_type)


def embed(
    lookup: Lookup, max_norm: float | None, norm_type: float, by_frequency: bool, sparse: bool
) -> Any:
    weight, indices, offsets, weights, batch, pooling, padding = lookup
    if max_norm is not None:
        limit_norms(weight.detach(), indices, max_norm, norm_type)
    if weights is not None and isinstance(weights, Tensor):
        weights = weights.float()
    # A compiled graph cannot have a sparse gradient.
    call = (
        torch.compiler.disable(pool) if sparse and weight.requires_grad and is_compiling() else pool
    )
    return call(by_frequency, sparse, weight, indices, offsets, weights, batch, pooling, padding)
