"""The operator by which an exported or traced program looks up tables that it holds itself."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pumice import _native
from pumice._native import POOLINGS
from pumice._records import ArrayTable, Lookup
from pumice.torch._operators import TORCH, Gradient, operator
from pumice.torch._store_calls import refuse_derivative
from pumice.torch._store_shapes import count_batch, flat_size
from pumice.torch._tables import Tables, type_name

NO_PADDING = -(2**62)  # a saved list of numbers cannot hold None


@operator("(Tensor gradient, Tensor like) -> Tensor", lambda _, like: torch.empty_like(like))
def refuse_learning(_gradient: Tensor, _like: Tensor) -> Tensor:
    """An operator, so that compiling a backward pass is no error, and only running it is."""
    raise NotImplementedError(
        "an exported or traced EmbeddingStore has no gradients. To train the rest of the model, "
        "freeze the store with `requires_grad_(False)`"
    )


def backward(ctx: Any, gradient: Tensor, *wanted: bool) -> Any:
    pairs = zip(ctx.saved_tensors, wanted, strict=True)
    return tuple(refuse_learning(gradient, like) if wants else None for like, wants in pairs)


def fake_pool(*arguments: Any) -> Tensor:
    anchor, _weights, indices, offsets, batches, dtype, _skips, poolings, widths, *_ = arguments
    shape: tuple[int, ...]
    if poolings[0] == POOLINGS["none"]:
        shape = indices.numel(), widths[0]
    elif batches:
        shape = (flat_size(batches, widths),)
    else:
        batch = indices.shape[1] if offsets is None else (offsets.shape[0] - 1) // len(widths)
        shape = batch, sum(widths)
    return anchor.new_empty(shape, dtype=dtype)


@operator(
    "(Tensor anchor, Tensor? weights, Tensor indices, Tensor? offsets, SymInt[]? batches, "
    "ScalarType dtype, bool skips, int[] poolings, int[] widths, int[] quantizations, "
    "int[] paddings, Tensor[] tables) -> Tensor",
    fake_pool,
    Gradient(
        ("anchor", "weights"),
        lambda ctx, arguments, _: ctx.save_for_backward(*arguments[:2]),
        backward,
        refuse_derivative,
    ),
)
def pool_tables(*arguments: Any) -> Any:
    """Each list has an entry for each feature."""
    _anchor, weights, indices, offsets, batches, dtype, skips, poolings, *lists = arguments
    tables = [
        ArrayTable(table.contiguous(), width, codes, None if padding == NO_PADDING else padding)
        for width, codes, padding, table in zip(*lists, strict=True)
    ]
    batch = count_batch(len(tables), indices, offsets, batches)
    skipped = indices.new_zeros(1, dtype=torch.int64) if skips else None
    pooling = tuple(poolings) if len(set(poolings)) > 1 else poolings[0]
    lookup = Lookup(
        tables, indices, offsets, weights, tuple(batches or ()) or batch, pooling, None, skipped
    )
    return _native.embed(TORCH, lookup, type_name(dtype))


def pool_held_tables(tables: Tables, anchor: Tensor, bags: Sequence[Any], dtype: Any) -> Any:
    """`bags` holds the weights, the indices, the offsets and the features' batches."""
    if tables.has_caches or any(weight.device != tables.device for weight in tables.weights):
        raise NotImplementedError(
            "an exported or traced program cannot hold an EmbeddingStore's host tables. "
            'Give them the placement "device", or move the model to the CPU'
        )
    return pool_tables(
        anchor,
        *bags,
        dtype,
        tables.skipped is not None,
        tables.poolings,
        tables.widths,
        [tables.described[number].quantization for number, _ in tables.features],
        [NO_PADDING if padding is None else padding for _, padding in tables.features],
        [tables.weights[number] for number, _ in tables.features],
    )
