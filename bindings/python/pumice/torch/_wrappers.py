"""PyTorch's wrappers that work on a model's parameters, among which a store's tables are not.

A hook that PyTorch calls whenever one module becomes another's child sees them being made.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel

from pumice.torch._arguments import before_backward
from pumice.torch._backward import current_pass
from pumice.torch._private import is_joining
from pumice.torch._replicas import Replicas
from pumice.torch._trainer import Trainer


def stores_in(model: Module) -> dict[str, Any]:
    modules = model.named_modules()
    return {name: one for name, one in modules if isinstance(vars(one).get("_trainer"), Trainer)}


@contextlib.contextmanager
def tables_as_parameters(*models: Module) -> Iterator[None]:
    """While it lasts, the models' `parameters()` include their stores' tables, without gradients.

    This is for code that walks parameters to average, copy, count or initialize them. Do no lookup
    meanwhile. Quantized tables are left out.
    """
    with contextlib.ExitStack() as stack:
        for store in {store for model in models for store in stores_in(model).values()}:
            stack.enter_context(store._showing_tables())
        yield


def update_average(wrapper: AveragedModel, model: Module) -> None:
    with tables_as_parameters(wrapper, model):
        type(wrapper).update_parameters(wrapper, model)


# ---- DistributedDataParallel ----


def replicated_stores(wrapper: DistributedDataParallel, model: Module) -> list[Any]:
    ignored = wrapper.parameters_to_ignore
    stores = stores_in(model).items()
    return [store for name, store in stores if f"{name}._anchor".lstrip(".") not in ignored]


def after_forward(wrapper: DistributedDataParallel, _inputs: Any, output: Any) -> None:
    """Tells the stores whether the backward pass is under `no_sync`."""
    if not torch.is_grad_enabled():
        return
    if is_joining(wrapper):
        raise NotImplementedError("an EmbeddingStore cannot be trained under `join()`")
    trainers = [store._trainer for store in wrapper.pumice_stores if store._learns()]
    for trainer in trainers:
        trainer.replicas = trainer.replicas or Replicas([wrapper.process_group], averages=None)
        trainer.replicas.averages = wrapper.require_backward_grad_sync

    def take_part(_gradient: Tensor) -> None:
        """A rank that has not used a store must still join the averaging."""
        for trainer in trainers:
            current_pass().uses_of(trainer)

    if wrapper.find_unused_parameters or wrapper.static_graph:
        before_backward(output, take_part)


def replicate(wrapper: DistributedDataParallel, model: Module) -> None:
    stores = replicated_stores(wrapper, model)
    for store in stores:
        trainer = store._trainer
        trainer.replicas = Replicas([wrapper.process_group], averages=None)
        trainer.replicas.broadcast(trainer.tables)
    if stores:
        wrapper.pumice_stores = stores
        wrapper.register_forward_hook(after_forward)


def on_new_child(parent: Module, name: str, child: Module | None) -> None:
    if name != "module" or child is None:
        return
    if isinstance(parent, DistributedDataParallel):
        replicate(parent, child)
    elif isinstance(parent, AveragedModel) and stores_in(child):
        parent.update_parameters = functools.partial(update_average, parent)


@functools.cache
def follow_wrappers() -> None:
    hooks = torch.nn.modules.module
    if hasattr(hooks, "register_module_module_registration_hook"):  # from PyTorch 2.0
        hooks.register_module_module_registration_hook(on_new_child)
