"""A store's forward and backward passes. Operators take only tensors and numbers, so a store goes
by a handle."""

import itertools
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pumice import _native
from pumice._bags import Lookup
from pumice.torch._bags import NO_UPDATE
from pumice.torch._operators import TORCH, Gradient, is_traced, operator

BAGS = "int handle, Tensor indices, Tensor? offsets, Tensor? weights, SymInt batch"


class Trainer:
    """A store, and how it pools and learns."""

    def __init__(
        self, store: _native.Store, pooling: int, optimizer: int, epsilon: float, rate: Tensor
    ) -> None:
        self.store, self.pooling, self.rate = store, pooling, rate
        self.update = (optimizer, 0.0, epsilon, rate)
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
    return trainer, (trainer.store, indices, offsets, weights, batch, trainer.pooling, None)


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def fake_learn(gradient: Tensor, _updates: bool, weighs: bool, *bags: Any) -> Any:
    token = gradient.new_empty((), dtype=torch.float32)
    return token, token.new_empty(bags[3].shape if weighs else 0)


@operator(f"(Tensor gradient, bool updates, bool weighs, {BAGS}) -> (Tensor, Tensor)", fake_learn)
def store_learn(gradient: Tensor, updates: bool, weighs: bool, *bags: Any) -> Any:
    """Gives a token, and the gradient by the weights."""
    trainer, lookup = find(*bags)
    token, by_weights = fake_learn(gradient, updates, weighs, *bags)
    if not gradient.numel():
        by_weights.zero_()
    elif updates or by_weights.numel():
        update = trainer.update if updates else NO_UPDATE
        _native.backward(TORCH, lookup, gradient, update, None, by_weights)
    return token, by_weights


def save(ctx: Any, arguments: tuple[Any, ...]) -> None:
    ctx.handle, indices, offsets, weights, ctx.batch = arguments[4:]
    ctx.save_for_backward(indices, offsets, weights)


@once_differentiable
def backward(ctx: Any, gradient: Tensor, updates: bool, weighs: bool) -> Any:
    """The update is a side effect, which a compiler would drop. So there it gives a token as the
    gradient of `anchor`, the store's one parameter, and the store throws that away."""
    bags = (ctx.handle, *ctx.saved_tensors, ctx.batch)
    token, by_weights = store_learn(gradient, updates, weighs, *bags)
    by_anchor = token if updates and is_traced() else None
    return by_anchor, by_weights if weighs else None


def fake_pool(anchor: Tensor, rows: int, width: int, dtype: torch.dtype, *_: Any) -> Tensor:
    return anchor.new_empty((rows, width), dtype=dtype)


@operator(
    f"(Tensor anchor, SymInt rows, int width, ScalarType dtype, {BAGS}) -> Tensor",
    fake_pool,
    Gradient((0, 7), save, backward),
)
def store_pool(_anchor: Tensor, _rows: int, _width: int, dtype: torch.dtype, *bags: Any) -> Any:
    return _native.embed(TORCH, find(*bags)[1], type_name(dtype))
