"""Collects a backward pass's uses of each store, and hands them to its trainer when the pass ends.

Until then no table changes. So a store that was looked up several times is updated once, by the
sum of the gradients, and every gradient is that of the rows which the forward pass read.
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from pumice.torch._arguments import before_backward
from pumice.torch._private import at_end_of_task, current_task
from pumice.torch._row_gradient import Use
from pumice.torch._tables import Tables
from pumice.torch._trainer import Trainer

HANDLE = attrgetter("handle")


class BackwardPass:
    """Only autograd's engine holds it, so one that fails is forgotten and changes nothing."""

    uses: dict[Trainer, list[Use]]
    loss_scale: Tensor | None = None

    def __init__(self, task: int) -> None:
        self.task, self.uses = task, {}
        running[task] = weakref.ref(self, functools.partial(running.pop, task))
        at_end_of_task(self.end)

    def uses_of(self, trainer: Trainer) -> list[Use]:
        if trainer.shown is not None and trainer not in self.uses:
            trainer.follow_parameter()
        return self.uses.setdefault(trainer, [])

    def end(self) -> None:
        """A data-parallel wrapper has work at the end too, which must come first."""
        del running[self.task]
        for trainer in self.uses:
            if trainer.replicas:
                at_end_of_task(self.train)
                return
        self.train()

    def train(self) -> None:
        """In the same order on every rank, whatever order the lookups came in."""
        for trainer in sorted(self.uses, key=HANDLE):
            uses, tables = self.uses.pop(trainer), trainer.tables
            others = () if tables.gpu is None else other_streams(uses, tables)
            for stream in others:
                torch.cuda.current_stream(tables.device).wait_stream(stream)
            trainer.learn(uses, self.loss_scale)
            for stream in others:
                stream.wait_stream(torch.cuda.current_stream(tables.device))


running: dict[int, Callable[[], Any]] = {}  # weak references, by autograd's number for each pass


def current_pass(trainer: Trainer | None = None) -> BackwardPass:
    """A reentrant checkpoint looks a store up again, and then runs a pass of its own inside the
    user's. For that store, the outer pass is the one that counts."""
    task = current_task()
    found = (trainer and running.get(trainer.recomputed_in)) or running.get(task)
    return found() if found else BackwardPass(task)


def other_streams(uses: Sequence[Use], tables: Tables) -> list[Any]:
    """Those on which lookups ran, but for the current one."""
    device, current = tables.device, tables.current_stream()
    return [
        torch.cuda.ExternalStream(handle, device) if handle else torch.cuda.default_stream(device)
        for _, _, handle in uses
        if handle != current
    ]


@functools.cache
def follow_loss_scaling() -> None:
    """Has GradScaler say by how much it has scaled the loss of a backward pass.

    Nothing else tells a store that updates in that pass, whose steps would be 65,536 times too
    long. GradScaler has no hook, so its `scale` is wrapped. What it returns does not change.
    """
    scaler_class = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    original: Callable[[Any, Any], Any] = scaler_class.scale

    @functools.wraps(original)
    def scale(self: Any, outputs: Any) -> Any:
        def note_scale(gradient: Tensor) -> None:
            current_pass().loss_scale = original(self, gradient.new_ones((), dtype=torch.float32))

        scaled = original(self, outputs)
        if self.is_enabled():
            before_backward(scaled, note_scale)
        return scaled

    scaler_class.scale = scale
