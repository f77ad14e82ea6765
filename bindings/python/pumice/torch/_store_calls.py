"""The operators for a live store's forward and backward passes."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pumice import _native
from pumice._native import POOLINGS
from pumice._records import Lookup, Update
from pumice.torch._backward import current_pass
from pumice.torch._operators import (
    TORCH,
    Arguments,
    Gradient,
    is_subclass,
    is_traced,
    is_transformed,
    operator,
)
from pumice.torch._private import current_task, is_wanted
from pumice.torch._row_gradient import Use
from pumice.torch._tables import type_name
from pumice.torch._trainer import Trainer, find_trainer

# An operator's `bags`, which `find` makes a Lookup of. `batches`, if given, replaces `batch`.
BAGS = (
    "int handle, Tensor indices, Tensor? offsets, Tensor? weights, SymInt batch, "
    "SymInt[]? batches=None"
)
# Inductor's CUDA graphs must leave out an operator whose Python code has to run at every step.
NEVER_REPLAYED = (
    [torch.Tag.cudagraph_unsafe] if hasattr(getattr(torch, "Tag", None), "cudagraph_unsafe") else []
)
calls = itertools.count(1)


def find(
    handle: int, indices: Any, offsets: Any, weights: Any, batch: int, batches: Any = None
) -> tuple[Trainer, Lookup]:
    trainer = find_trainer(handle)
    return trainer, trainer.tables.lookup(
        indices, offsets, weights, tuple(batches) if batches else batch
    )


# ---- Backward ----


def clamped(gradient: Tensor, trainer: Trainer) -> tuple[Tensor, float]:
    """The gradient, and the limit that the library is to clamp it to. Under a loss scale it is
    clamped here, since the limit is scaled too, and an overflow must stay in sight."""
    limit = trainer.update.max_gradient
    scale = current_pass(trainer).loss_scale if limit and current_task() >= 0 else None
    if scale is None:
        return gradient, limit
    bound, gradient = limit * scale.to(gradient.device), gradient.float()
    return gradient.clamp(-bound, bound).where(gradient.isfinite(), gradient), 0


def record_use(gradient: Tensor, trainer: Trainer, lookup: Lookup) -> None:
    """Leaves the tables' gradient for the end of the backward pass, if that is for them."""
    wanted = is_wanted(trainer.anchor)
    if wanted is None:
        raise NotImplementedError(
            "an EmbeddingStore's tables learn only by `backward()` through its own parameter. "
            "Leave that parameter out of torch.autograd.grad, torch.func and `functional_call`"
        )
    if wanted and not gradient.is_meta:
        uses = current_pass(trainer).uses_of(trainer)
        if gradient.numel():
            gradient = clamped(gradient, trainer)[0] if trainer.update.max_gradient else gradient
            uses.append(Use(lookup, gradient, trainer.tables.current_stream()))


def refuse_derivative(*_: Any) -> Any:
    raise NotImplementedError("an EmbeddingStore has no second or forward-mode derivative")


def fake_weights(_anchor: Tensor, _gradient: Tensor, *bags: Any) -> Any:
    return bags[3].new_empty(bags[3].shape)


@operator(
    f"(Tensor anchor, Tensor gradient, {BAGS}) -> Tensor",
    fake_weights,
    Gradient(("anchor", "gradient"), lambda *_: None, refuse_derivative, refuse_derivative),
)
def store_weights_gradient(_anchor: Tensor, gradient: Tensor, *bags: Any) -> Any:
    trainer, lookup = find(*bags)
    result = lookup.weights.new_zeros(lookup.weights.shape)
    if gradient.numel() and result.numel():
        gradient, limit = clamped(gradient, trainer)
        clamp = Update(0, max_gradient=limit)
        _native.backward(TORCH, lookup, gradient, clamp, weight_gradients=result)
    return result


def fake_learn(gradient: Tensor, *_: Any) -> Any:
    token = gradient.new_zeros((), dtype=torch.float32)
    return token, token.new_empty(0)


@operator(
    f"(Tensor gradient, bool updates, bool weighs, {BAGS}, int call=0) -> (Tensor, Tensor)",
    fake_learn,
    tags=NEVER_REPLAYED,
)
def store_learn(gradient: Tensor, _updates: bool, _weighs: bool, *bags: Any) -> Any:
    """`record_use` for a compiler, which takes operators for pure functions.

    It would drop one whose results are unused, so this gives a token to be the anchor's gradient.
    It would merge two that are alike, so each `call` differs. And it reuses the arguments' memory,
    so they are copied. The two flags and the second result only keep the schema that was released.
    """
    copies = (value.clone() if isinstance(value, Tensor) else value for value in bags[:6])
    record_use(gradient.clone(), *find(*copies))
    return fake_learn(gradient)


def save(ctx: Any, arguments: Arguments, _wanted: Sequence[bool]) -> None:
    ctx.anchor, _rows, _width, _dtype, ctx.handle, indices, offsets, weights, *ctx.batch = arguments
    ctx.save_for_backward(indices, offsets, weights)
    ctx.updates = None if is_traced() else find_trainer(ctx.handle).updates


def check_unchanged(ctx: Any, weighs: bool) -> None:
    """The gradients of weights and of maxima need the rows that the forward pass read."""
    trainer = find_trainer(ctx.handle)
    if ctx.updates != trainer.updates and (weighs or POOLINGS["max"] in trainer.tables.poolings):
        raise RuntimeError(
            "this gradient depends on an EmbeddingStore's rows, which have been updated since the "
            "forward pass. Add the losses, and call `backward()` once"
        )


def backward(ctx: Any, gradient: Tensor, updates: bool, weighs: bool) -> Any:
    bags = (ctx.handle, *ctx.saved_tensors, *ctx.batch)
    if ctx.updates is not None:
        check_unchanged(ctx, weighs)
    token = None
    if updates and (is_traced() or is_transformed() or is_subclass(gradient)):
        token = store_learn(gradient, True, False, *bags, next(calls))[0].expand(ctx.anchor.shape)
    elif updates:
        record_use(gradient, *find(*bags))
    return token, store_weights_gradient(ctx.anchor, gradient, *bags) if weighs else None


# ---- Forward ----


def fake_pool(anchor: Tensor, rows: int, width: int, dtype: torch.dtype, *_: Any) -> Tensor:
    return anchor.new_empty((rows, width) if width else (rows,), dtype=dtype)


@operator(
    f"(Tensor anchor, SymInt rows, int width, ScalarType dtype, {BAGS}) -> Tensor",
    fake_pool,
    Gradient(("anchor", "weights"), save, backward, refuse_derivative),
)
def store_pool(_anchor: Tensor, _rows: int, _width: int, dtype: torch.dtype, *bags: Any) -> Any:
    """Gives `rows` rows of `width`. With a width of 0 the result has only one axis."""
    trainer, lookup = find(*bags)
    if trainer.tables.is_meta:
        raise _native.OpaqueArrayError
    trainer.before_lookup()
    if current_task() >= 0:
        trainer.recomputed_in = current_pass(trainer).task
    return _native.embed(TORCH, lookup, type_name(dtype))
