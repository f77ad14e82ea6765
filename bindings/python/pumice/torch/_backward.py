"""Collects a backward pass's uses of each store, and hands them to its trainer when the pass ends.

Until then no table changes. So a store that was looked up several times is updated once, by the
sum of the gradients, and every gradient is that of the rows which the forward pass read.
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pumice.torch._arguments import before_backward
from pumice.torch._operators import TORCH
from pumice.torch._private import at_end_of_task, current_task
from pumice.torch._row_gradient import Use
from pumice.torch._trainer import Trainer


class BackwardPass:
    """Only autograd's engine holds it, so one that fails is forgotten and changes nothing."""

    def __init__(self, task: int) -> None:
        self.task = task
        self.uses: dict[Trainer, list[Use]] = {}
        self.recomputed: set[Trainer] = set()  # whose lookups it has run again, for a checkpoint
        self.loss_scale: Tensor | None = None
        running[task] = self
        at_end_of_task(self.end)

    def uses_of(self, trainer: Trainer) -> list[Use]:
        if trainer not in self.uses:
            trainer.follow_parameter()
        return self.uses.setdefault(trainer, [])

    def end(self) -> None:
        """A data-parallel wrapper has work at the end too, which must come first."""
        del running[self.task]
        if any(trainer.replicas for trainer in self.uses):
            at_end_of_task(self.train)
        else:
            self.train()

    def train(self) -> None:
        """In the same order on every rank, whatever order the lookups came in."""
        for trainer in sorted(self.uses, key=lambda trainer: trainer.handle):
            uses, device = self.uses.pop(trainer), trainer.tables.device
            others = other_streams(uses, device)
            for stream in others:
                torch.cuda.current_stream(device).wait_stream(stream)
            trainer.learn(uses, self.loss_scale)
            for stream in others:
                stream.wait_stream(torch.cuda.current_stream(device))


running: weakref.WeakValueDictionary[int, BackwardPass] = weakref.WeakValueDictionary()


def current_pass() -> BackwardPass:
    task = current_task()
    return running.get(task) or BackwardPass(task)


def pass_for(trainer: Trainer) -> BackwardPass:
    """A reentrant checkpoint runs a pass of its own inside the user's, which is the one to end."""
    for backward in running.values():
        if trainer in backward.recomputed:
            return backward
    return current_pass()


def stream_on(device: torch.device) -> int | None:
    return TORCH.stream(device.index) if TORCH.stream and device.type != "cpu" else None


def other_streams(uses: Sequence[Use], device: torch.device) -> list[Any]:
    """Those on which lookups ran, but for the current one."""
    return [
        torch.cuda.ExternalStream(handle, device) if handle else torch.cuda.default_stream(device)
        for handle in {use.stream for use in uses} - {stream_on(device)}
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
