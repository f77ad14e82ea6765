"""The short way for an EmbeddingBag whose gradient is sparse.

A model has one for each of its tables, and its step is then as slow as their calls are on the host.
So the usual call passes by the layers that serve tracers and rare arguments.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from pumice import _native
from pumice._bags import count_bags
from pumice._native import POOLINGS, OpaqueArrayError
from pumice._records import Lookup, new_lookup
from pumice.torch._bags import NO_SECOND_DERIVATIVE, sparse_gradient
from pumice.torch._operators import TORCH, is_traced, is_transformed, lean_apply

ADDING = {mode: POOLINGS[mode] for mode in ("sum", "mean")}


class SparseBags(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, lookup: Lookup) -> Any:
        ctx.save_for_backward(lookup.indices, lookup.offsets)
        ctx.rest = table, lookup[3:]
        return _native.embed(TORCH, lookup)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        if torch.is_grad_enabled() and gradient.requires_grad:
            raise NotImplementedError(NO_SECOND_DERIVATIVE)
        table, rest = ctx.rest
        return sparse_gradient(gradient, new_lookup((table, *ctx.saved_tensors, *rest))), None


record = lean_apply(SparseBags)


def sparse_bags(bag: Any, indices: Any, offsets: Any) -> Tensor | None:
    """A module's result for unweighted bags, or None if the call must go the long way."""
    if is_traced() or is_transformed():
        return None
    table, pooling = bag.weight, ADDING.get(bag.mode)
    if (
        type(table) is not Parameter
        or type(indices) is not Tensor
        or (offsets is not None and type(offsets) is not Tensor)
        or indices.is_nested
        or pooling is None
        or bag.max_norm is not None
        or bag.padding_idx is not None
        or bag.scale_grad_by_freq
    ):
        return None
    batch = count_bags(indices, offsets, bag.include_last_offset)
    try:
        pooled: Tensor = record(
            table, new_lookup((table, indices, offsets, None, batch, pooling, None, None))
        )
    except OpaqueArrayError:
        return None
    return pooled
