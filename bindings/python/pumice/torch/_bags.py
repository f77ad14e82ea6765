"""Embedding bags over one tensor, and their gradients."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pumice import _native
from pumice._bags import renorm_rows
from pumice._native import OPTIMIZERS, POOLINGS
from pumice._records import Lookup, SparseGradient, Update, new_lookup
from pumice.torch._operators import TORCH, Gradient, is_compiling, operator

# An operator takes no named tuple. Its `bags` are the fields of a Lookup that follow the table.
BAGS = "Tensor indices, Tensor? offsets, Tensor? weights, SymInt batch, int pooling, int? padding"

ADD = Update(OPTIMIZERS["sgd"], learning_rate=-1.0)  # turns a table of zeros into the gradient


def sum_by_row(gradient: Tensor, lookup: Lookup) -> SparseGradient:
    table, indices = lookup.tables, lookup.indices
    capacity = min(indices.numel(), len(table))
    sums = SparseGradient(
        used=indices.new_zeros(1, dtype=torch.int64),
        rows=indices.new_empty(capacity, dtype=torch.int64),
        values=table.new_empty((capacity, table.shape[1]), dtype=torch.float32),
    )
    if capacity and gradient.numel():
        _native.backward(TORCH, lookup, gradient, sparse=sums)
    return sums


def fake_dense(gradient: Tensor, rows: int, *_: Any) -> Tensor:
    return gradient.new_empty((rows, gradient.shape[1]))


@operator(f"(Tensor gradient, SymInt rows, Tensor? weight, {BAGS}) -> Tensor", fake_dense)
def dense_gradient(gradient: Tensor, rows: int, table: Tensor | None, *bags: Any) -> Tensor:
    """Only max pooling needs `table`, to find its maxima again."""
    result = gradient.new_zeros((rows, gradient.shape[1]))
    lookup = Lookup(result, *bags)
    if not gradient.numel() or not lookup.indices.numel():
        return result
    if lookup.pooling == POOLINGS["max"]:
        sums = sum_by_row(gradient, Lookup(table, *bags))
        _native.backward(TORCH, lookup, update=ADD, sparse=sums)
    else:
        _native.backward(TORCH, lookup, gradient, ADD)
    return result


def sparse_gradient(gradient: Tensor, lookup: Lookup) -> Any:
    table, sums = lookup.tables, sum_by_row(gradient, lookup)
    used = int(sums.used)
    parts = sums.rows[None, :used].clone(), sums.values[:used].to(table.dtype), table.shape
    try:  # The public call switches its checks off through a setting that all threads share.
        return torch.ops.aten._sparse_coo_tensor_unsafe(
            *parts, dtype=table.dtype, layout=torch.sparse_coo, device=table.device
        )._coalesced_(True)
    except AttributeError:
        return torch.sparse_coo_tensor(*parts, check_invariants=False, is_coalesced=True)


def fake_weights(_gradient: Tensor, table: Tensor, *bags: Any) -> Any:
    weights = Lookup(table, *bags).weights
    return weights.new_empty(weights.shape)


@operator(f"(Tensor gradient, Tensor weight, {BAGS}) -> Tensor", fake_weights)
def weights_gradient(gradient: Tensor, table: Tensor, *bags: Any) -> Any:
    lookup = Lookup(table, *bags)
    result = lookup.weights.new_zeros(lookup.weights.shape)
    if result.numel() and gradient.numel():
        _native.backward(TORCH, lookup, gradient, weight_gradients=result)
    return result


def frequencies(indices: Tensor) -> Tensor:
    """How often each index occurs."""
    indices = indices.contiguous()
    ordered = indices.flatten().sort().values
    first = torch.searchsorted(ordered, indices)
    return (torch.searchsorted(ordered, indices, right=True) - first).float()


def save(ctx: Any, arguments: tuple[Any, ...]) -> None:
    """A table that is saved may not change before the backward pass, so few are."""
    by_frequency, sparse, table, indices, offsets, weights, batch, pooling, padding = arguments
    reads_table = pooling == POOLINGS["max"] or (weights is not None and weights.requires_grad)
    ctx.save_for_backward(table if reads_table else None, indices, offsets, weights)
    sparse_table = table.detach() if sparse else None
    ctx.rest = by_frequency, sparse_table, table.shape[0], batch, pooling, padding


@once_differentiable
def backward(ctx: Any, gradient: Tensor, wants_table: bool, wants_weights: bool) -> Any:
    table, indices, offsets, weights = ctx.saved_tensors
    by_frequency, sparse_table, rows, *rest = ctx.rest
    by_table = by_weights = None
    if wants_weights:
        by_weights = weights_gradient(gradient, table, indices, offsets, weights, *rest)
    if wants_table:
        if by_frequency:
            weights = (1 if weights is None else weights) / frequencies(indices)
        bags = (indices, offsets, weights, *rest)
        if sparse_table is None:
            by_table = dense_gradient(gradient, rows, table, *bags)
        else:
            by_table = sparse_gradient(gradient, Lookup(sparse_table, *bags))
    return by_table, by_weights


def fake_pool(_by_frequency: bool, _sparse: bool, table: Tensor, *bags: Any) -> Tensor:
    return table.new_empty((Lookup(table, *bags).batch, table.shape[1]))


@operator(
    f"(bool by_frequency, bool sparse, Tensor weight, {BAGS}) -> Tensor",
    fake_pool,
    Gradient(("weight", "weights"), save, backward),
)
def pool(_by_frequency: bool, _sparse: bool, *fields: Any) -> Any:
    return _native.embed(TORCH, new_lookup(fields))


def sparse_pool(table: Tensor) -> Any:
    """A compiled graph cannot have a sparse gradient, so a call that makes one runs outside it."""
    return torch.compiler.disable(pool) if table.requires_grad and is_compiling() else pool


def as_float32(weights: Any) -> Any:
    """What is not a tensor is left for the extension to refuse."""
    converts = isinstance(weights, Tensor) and weights.dtype != torch.float32
    return weights.float() if converts else weights


def renorm(table: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    """On a GPU, PyTorch's own kernel knows only two norms, and a bad index would be fatal to it."""
    if norm_type not in (1, 2):
        renorm_rows(torch, table, indices, max_norm, norm_type)
    elif len(table):
        torch.embedding_renorm_(table, indices.clamp(0, len(table) - 1), max_norm, norm_type)
