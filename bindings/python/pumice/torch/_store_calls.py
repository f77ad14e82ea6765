"""A store's forward and backward passes. Operators take only tensors and numbers, so a store goes
by a handle."""

import functools
import itertools
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pumice import _native
from pumice._records import Lookup, Update, new_lookup
from pumice.torch._operators import TORCH, Gradient, is_traced, operator

# An operator's `bags`, which `find` makes a Lookup of.
BAGS = "int handle, Tensor indices, Tensor? offsets, Tensor? weights, SymInt batch"


class Trainer:
    """A store, and how it pools and learns."""

    def __init__(self, store: _native.Store, pooling: int, update: Update) -> None:
        self.store, self.pooling, self.update = store, pooling, update
        self.handle = next(handles)
        living[self.handle] = self


handles = itertools.count()
living: weakref.WeakValueDictionary[int, Trainer] = weakref.WeakValueDictionary()


def find(
    handle: int, indices: Tensor, offsets: Tensor | None, weights: Tensor | None, batch: int
) -> tuple[Trainer, Lookup]:
    trainer = living.get(handle)
    if not trainer:
        raise RuntimeError("the EmbeddingStore has been moved or deleted since this call was made")
    fields = (trainer.store, indices, offsets, weights, batch, trainer.pooling, None)
    return trainer, new_lookup(fields)


@functools.cache
def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def fake_learn(gradient: Tensor, _updates: bool, wants_weights: bool, *bags: Any) -> Any:
    _handle, _indices, _offsets, weights, _batch = bags
    token = gradient.new_empty((), dtype=torch.float32)
    return token, token.new_empty(weights.shape if wants_weights else 0)


@operator(f"(Tensor gradient, bool updates, bool weighs, {BAGS}) -> (Tensor, Tensor)", fake_learn)
def store_learn(gradient: Tensor, updates: bool, wants_weights: bool, *bags: Any) -> Any:
    """Gives a token, and the gradient by the weights."""
    trainer, lookup = find(*bags)
    token, by_weights = fake_learn(gradient, updates, wants_weights, *bags)
    if not gradient.numel():
        by_weights.zero_()
    elif updates or by_weights.numel():
        update = trainer.update if updates else None
        _native.backward(TORCH, lookup, gradient, update, weight_gradients=by_weights)
    return token, by_weights


def save(ctx: Any, arguments: tuple[Any, ...]) -> None:
    _anchor, _rows, _width, _dtype, ctx.handle, indices, offsets, weights, ctx.batch = arguments
    ctx.save_for_backward(indices, offsets, weights)


@once_differentiable
def backward(ctx: Any, gradient: Tensor, updates: bool, wants_weights: bool) -> Any:
    """The update is a side effect, which a compiler would drop. So there it gives a token as the
    gradient of `anchor`, the store's one parameter, and the store throws that away."""
    bags = (ctx.handle, *ctx.saved_tensors, ctx.batch)
    token, by_weights = store_learn(gradient, updates, wants_weights, *bags)
    by_anchor = token if updates and is_traced() else None
    return by_anchor, by_weights if wants_weights else None


def fake_pool(anchor: Tensor, rows: int, width: int, dtype: torch.dtype, *_: Any) -> Tensor:
    return anchor.new_empty((rows, width), dtype=dtype)


@operator(
    f"(Tensor anchor, SymInt rows, int width, ScalarType dtype, {BAGS}) -> Tensor",
    fake_pool,
    Gradient(("anchor", "weights"), save, backward),
)
def store_pool(_anchor: Tensor, _rows: int, _width: int, dtype: torch.dtype, *bags: Any) -> Any:
    _, lookup = find(*bags)
    return _native.embed(TORCH, lookup, type_name(dtype))
