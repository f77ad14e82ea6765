"""The operators for embedding bags over one tensor, and for their gradients.

Unless it takes maxima, a bag is linear in the table and in the weights. So each of `pool`,
`dense_gradient` and `weights_gradient` has the other two for its derivatives, to any order.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pumice import _native
from pumice._native import OPTIMIZERS, POOLINGS
from pumice._records import Lookup, SparseGradient, Update, new_lookup
from pumice.torch._operators import TORCH, Arguments, Gradient, operator
from pumice.torch._sparse import keep_coalesced, sparse_tensor

# An operator takes no named tuple. Its `bags` are the fields of a Lookup that follow the table.
BAGS = "Tensor indices, Tensor? offsets, Tensor? weights, SymInt batch, int pooling, int? padding"

MAX, NO_POOLING = POOLINGS["max"], POOLINGS["none"]
ADD = Update(OPTIMIZERS["sgd"], learning_rate=-1.0)  # turns a table of zeros into the gradient

MOST_UNSUMMED = 2**17  # indices
NO_SECOND_DERIVATIVE = "a sparse gradient has no derivative: leave out `sparse=True`"


def refuse_maxima(arguments: Arguments) -> None:
    if arguments[-2] == MAX:
        raise NotImplementedError("max pooling has no second or forward-mode derivative")


def sum_by_row(gradient: Tensor, lookup: Lookup) -> SparseGradient:
    """A float64 table gets an entry for each index instead, with row -1 if that is left out."""
    table, indices = lookup.tables, lookup.indices
    (rows, columns), count = table.shape, indices.numel()
    used = indices.new_zeros(size=(1,), dtype=torch.int64)
    if table.dtype is torch.float64:
        sums = SparseGradient(used, used.new_full((count,), -1), table.new_zeros((count, columns)))
    else:
        count = min(count, rows)
        values = used.new_empty(size=(count, columns), dtype=torch.float32)
        sums = SparseGradient(used, used.new_empty(size=(count,)), values)
    if count and gradient.numel():
        _native.backward(TORCH, lookup, gradient, None, sums)
    return sums


# ---- By the table ----


def fake_dense(gradient: Tensor, rows: int, *_: Any) -> Tensor:
    return gradient.new_empty((rows, gradient.shape[1]))


def save_dense(ctx: Any, arguments: Arguments, _wanted: Sequence[bool]) -> None:
    gradient, _rows, _table, indices, offsets, weights, *ctx.rest = arguments
    ctx.save_for_backward(gradient, indices, offsets, weights)


def dense_backward(ctx: Any, table: Tensor, wants_gradient: bool, wants_weights: bool) -> Any:
    gradient, *bags = list(ctx.saved_tensors) + ctx.rest
    refuse_maxima(bags)
    by_gradient = pool(False, False, table, *bags) if wants_gradient else None
    lookup = Lookup(table, *bags)
    if by_gradient is not None and lookup.pooling == NO_POOLING and lookup.padding is not None:
        by_gradient = by_gradient.masked_fill(lookup.indices.reshape(-1, 1) == lookup.padding, 0)
    return by_gradient, weights_gradient(gradient, table, *bags) if wants_weights else None


@operator(
    f"(Tensor gradient, SymInt rows, Tensor? weight, {BAGS}) -> Tensor",
    fake_dense,
    Gradient(("gradient", "weights"), save_dense, dense_backward, refuse_maxima),
)
def dense_gradient(gradient: Tensor, rows: int, table: Tensor | None, *bags: Any) -> Tensor:
    """Only max pooling needs `table`, to find its maxima again."""
    result = gradient.new_zeros((rows, gradient.shape[1]))
    lookup = Lookup(result, *bags)
    if not gradient.numel() or not lookup.indices.numel() or not rows:
        return result
    if lookup.pooling != MAX and result.dtype != torch.float64:
        _native.backward(TORCH, lookup, gradient, ADD)
        return result
    sums = sum_by_row(gradient, lookup if table is None else Lookup(table, *bags))
    if result.dtype == torch.float64:
        return result.index_put_((sums.rows,), sums.values, accumulate=True)
    _native.backward(TORCH, lookup, update=ADD, sparse=sums)
    return result


def sparse_gradient(gradient: Tensor, lookup: Lookup) -> Any:
    """To sum by row takes a GPU ten launches and a wait, which is more than a small gradient costs
    its optimizer. So that one gets an entry for each index, as in PyTorch."""
    if gradient.is_cuda and not torch.are_deterministic_algorithms_enabled():
        entries = _native.spread(TORCH, lookup, gradient, MOST_UNSUMMED)
        if entries:
            return sparse_tensor(entries[0], entries[1], lookup.tables, coalesced=False)
    table, sums = lookup.tables, sum_by_row(gradient, lookup)
    dtype = table.dtype
    if dtype is torch.float64:
        used = sums.rows >= 0
        return sparse_tensor(sums.rows[None, used], sums.values[used], table, coalesced=False)
    count = sums.used.item()
    rows, values = sums.rows.as_strided((1, count), (count, 1)), sums.values[:count]
    if dtype is not torch.float32:
        values = values.to(dtype)
    keep_coalesced(table, rows)
    return sparse_tensor(rows, values, table, coalesced=True)


# ---- By the weights ----


def fake_weights(_gradient: Tensor, table: Tensor, *bags: Any) -> Any:
    weights = Lookup(table, *bags).weights
    return weights.new_empty(weights.shape)


def save_weights(ctx: Any, arguments: Arguments, _wanted: Sequence[bool]) -> None:
    gradient, table, indices, offsets, _weights, *ctx.rest = arguments
    ctx.save_for_backward(gradient, table, indices, offsets)


def weights_backward(ctx: Any, weights: Tensor, wants_gradient: bool, wants_table: bool) -> Any:
    gradient, table, indices, offsets = ctx.saved_tensors
    bags = (indices, offsets, weights, *ctx.rest)
    return (
        pool(False, False, table, *bags) if wants_gradient else None,
        dense_gradient(gradient, table.shape[0], None, *bags) if wants_table else None,
    )


@operator(
    f"(Tensor gradient, Tensor weight, {BAGS}) -> Tensor",
    fake_weights,
    Gradient(("gradient", "weight"), save_weights, weights_backward),
)
def weights_gradient(gradient: Tensor, table: Tensor, *bags: Any) -> Any:
    lookup = Lookup(table, *bags)
    result = lookup.weights.new_zeros(lookup.weights.shape)
    if result.numel() and gradient.numel():
        _native.backward(TORCH, lookup, gradient, weight_gradients=result)
    return result


# ---- The lookup ----


def frequencies(indices: Tensor) -> Tensor:
    """How often each index occurs."""
    indices = indices.contiguous()
    ordered = indices.flatten().sort().values
    return torch.searchsorted(ordered, indices, right=True) - torch.searchsorted(ordered, indices)


def save(ctx: Any, arguments: Arguments, wanted: Sequence[bool]) -> None:
    """A table that is saved may not change before the backward pass, so few are."""
    by_frequency, sparse, table, indices, offsets, weights, batch, pooling, padding = arguments
    reads_table = pooling == MAX or wanted[1]
    ctx.save_for_backward(table if reads_table else None, indices, offsets, weights)
    ctx.rest = by_frequency, table if sparse else None, table.shape[0], batch, pooling, padding


def backward(ctx: Any, gradient: Tensor, wants_table: bool, wants_weights: bool) -> Any:
    table, indices, offsets, weights = ctx.saved_tensors
    by_frequency, sparse_table, rows, batch, pooling, padding = ctx.rest
    rest = batch, pooling, padding
    by_table = by_weights = None
    if wants_weights:
        by_weights = weights_gradient(gradient, table, indices, offsets, weights, *rest)
    if not wants_table:
        return None, by_weights
    if by_frequency:
        counts = frequencies(indices).to(torch.promote_types(gradient.dtype, torch.float32))
        if pooling == NO_POOLING:
            gradient = (gradient / counts.reshape(-1, 1)).to(gradient.dtype)
        else:
            weights = (1 if weights is None else weights) / counts
    if sparse_table is None:
        maxima = table.detach() if pooling == MAX else None
        by_table = dense_gradient(gradient, rows, maxima, indices, offsets, weights, *rest)
    elif torch.is_grad_enabled() and (gradient.requires_grad or wants_weights):
        raise NotImplementedError(NO_SECOND_DERIVATIVE)
    else:
        lookup = new_lookup((sparse_table, indices, offsets, weights, *rest, None))
        by_table = sparse_gradient(gradient, lookup)
    return by_table, by_weights


def fake_pool(_by_frequency: bool, _sparse: bool, table: Tensor, *bags: Any) -> Tensor:
    return table.new_empty((Lookup(table, *bags).batch, table.shape[1]))


@operator(
    f"(bool by_frequency, bool sparse, Tensor weight, {BAGS}) -> Tensor",
    fake_pool,
    Gradient(("weight", "weights"), save, backward, refuse_maxima),
)
def pool(_by_frequency: bool, _sparse: bool, *fields: Any) -> Any:
    """Without pooling, a padding row is read as it is in PyTorch, and only does not learn."""
    *lookup, pooling, padding = fields
    padding = None if pooling == NO_POOLING else padding
    return _native.embed(TORCH, new_lookup((*lookup, pooling, padding, None)))
