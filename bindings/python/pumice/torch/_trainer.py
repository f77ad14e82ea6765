"""How a store's tables learn from a backward pass: at once, or by a later optimizer's step."""

import itertools
import secrets
import warnings
import weakref
from collections.abc import Sequence
from functools import partial

from torch import Tensor

from pumice import _native
from pumice._records import Update
from pumice.torch._operators import TORCH
from pumice.torch._private import KNOWS_EXPORTING, version_of
from pumice.torch._replicas import Replicas
from pumice.torch._row_gradient import RowGradient, Use
from pumice.torch._shown_gradient import ShownGradient
from pumice.torch._tables import Tables


class Trainer:
    """Operators take only tensors and numbers, so they find a trainer by its handle.

    `anchor` is the one parameter by which autograd knows the tables. Its value means nothing.
    """

    def __init__(self, tables: Tables, update: Update, anchor: Tensor) -> None:
        self.tables, self.update = tables, update
        self.adopt(anchor)
        self.accumulates = False  # for an optimizer's step; otherwise a backward pass updates
        self.replicas: Replicas | None = None
        self.gradient: RowGradient | None = None
        self.shown: ShownGradient | None = None
        self.updates = 0
        self.recomputed_in = -2  # the last backward pass that ran a lookup again, for a checkpoint
        self.handle = handle = next(handles)
        living[handle] = weakref.ref(self, partial(living.pop, handle))

    def adopt(self, anchor: Tensor) -> None:
        self.anchor, self.anchor_version = anchor, version_of(anchor)

    def before_lookup(self) -> None:
        if self.replicas:
            if not self.replicas.agree:
                self.replicas.broadcast(self.tables)
        elif version_of(self.anchor) != self.anchor_version and not self.accumulates:
            self.adopt(self.anchor)
            warnings.warn(
                "an EmbeddingStore's parameter was written to, which does not change its tables. "
                "Walk the parameters inside `with pumice.torch.tables_as_parameters(model):`",
                stacklevel=1,
            )

    def learn(self, uses: Sequence[Use], loss_scale: Tensor | None) -> None:
        """Takes all of one backward pass. Under a loss scale, the gradients have been clamped."""
        averages = self.replicas.begin_update() if self.replicas else None
        if not self.accumulates and self.anchor.grad is not None:
            self.anchor.grad = None  # from a compiled graph, or DistributedDataParallel
        is_simple = not (self.accumulates or self.gradient) and loss_scale is averages is None
        if is_simple and len(uses) == 1:
            self.updates += 1
            _native.backward(TORCH, uses[0].lookup, uses[0].gradient, self.update)
            return

        gradient = self.gradient or RowGradient(self.tables)
        gradient.add(uses, self.update.max_gradient if loss_scale is None else 0)
        if averages and self.replicas:
            self.replicas.average(gradient)
        self.gradient = gradient
        if self.accumulates:
            self.shown = ShownGradient.show(gradient, self.anchor)
        elif averages is not False:
            self.gradient = None
            self.apply(
                gradient,
                self.update if loss_scale is None else self.unscaling(gradient, loss_scale),
            )

    def unscaling(self, gradient: RowGradient, loss_scale: Tensor) -> Update:
        """The update for a scaled gradient. As GradScaler would, it skips one that overflowed."""
        overflowed = gradient.values().isfinite().all().logical_not().float()
        inverse = loss_scale.to(overflowed.device).reciprocal()
        return self.update._replace(gradient_scale=inverse, skip=overflowed)

    def apply(self, gradient: RowGradient, update: Update) -> None:
        self.updates += 1
        gradient.apply(update)

    # ---- With an optimizer ----

    def forget(self) -> None:
        self.gradient = self.shown = None

    def follow_parameter(self) -> None:
        """Drops the gradient if the parameter's has been set to None."""
        shown = self.shown
        if shown is None or shown.parameter.grad is shown:
            return
        if shown.parameter.grad is None:
            if not shown.is_owed():
                self.forget()
        elif not self.replicas:  # DistributedDataParallel may have put a view of its bucket there
            self.forget()
            raise RuntimeError(
                "the `grad` of an EmbeddingStore's parameter has been replaced by another tensor. "
                "Scale it in place, and clear it with `zero_grad` or None"
            )

    def step(self, update: Update) -> None:
        self.follow_parameter()
        if self.shown is not None:
            self.shown.is_applied = True
            self.apply(self.shown.rows, update)


# A program that was exported with a handle in it must find no store in another process. Pumice 0.1
# counted from 0. Handles that repeat from run to run let torch.compile use its cache.
handles = itertools.count(2**32 + (0 if KNOWS_EXPORTING else secrets.randbits(60)))
living: dict[int, weakref.ref[Trainer]] = {}


def find_trainer(handle: int) -> Trainer:
    trainer = living[handle]() if handle in living else None
    if not trainer:
        raise RuntimeError(
            "this call is for an EmbeddingStore that has been moved or deleted, or that was in "
            "another process. Export the model again, and the program will hold its tables"
        )
    return trainer
