"""The optimizer that updates a store's tables in `step()`. Users' pickles name this file."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pumice.torch import _store_state
from pumice.torch._private import is_compiling
from pumice.torch._store import EmbeddingStore, checked_update


class StoreOptimizer(torch.optim.Optimizer):
    """Takes a store's updates out of the backward pass, which from now on accumulates a gradient.

    `step()` updates the rows in that gradient, by the store's own optimizer, and `zero_grad()`
    drops it. In between, gradient clipping and GradScaler act on it through the store's parameter.
    The one parameter group starts with the store's `lr`, `eps`, `weight_decay` and, for Adam,
    `betas`, all of which schedulers may change. `lr` may be a tensor, as a CUDA graph needs.
    """

    def __init__(self, store: EmbeddingStore) -> None:
        if not isinstance(store, EmbeddingStore):
            raise TypeError(f"a StoreOptimizer takes one EmbeddingStore, and not a {type(store)}")
        if store.optimizer is None:
            raise ValueError("the store was made with `optimizer=None`, and so cannot learn")
        super().__init__(store.parameters(), store._settings())
        self.store = store
        self._attach()

    def _attach(self) -> None:
        """Also brings `state` up to date. Its tensors are the store's own."""
        store, group = self.store, self.param_groups[0]
        store._accumulate(group)
        tables = store._trainer.tables
        keys = [key for key in tables.tensors if not key.endswith(".weight")]
        self.state.clear()
        self.state[group["params"][0]] = {key: tables.hand_out(key) for key in keys}

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("a StoreOptimizer has only its store: give other parameters their own")
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        if is_compiling():
            torch.compiler.disable(self._update)()
        else:
            self._update()
        return loss

    def _update(self) -> None:
        trainer, group = self.store._trainer, self.param_groups[0]
        rate = group["lr"]
        is_on_device = isinstance(rate, Tensor) and rate.device == trainer.tables.device
        if is_on_device:
            trainer.update.device_learning_rate.copy_(rate.detach().reshape(()))
            self.store._learning_rate = math.nan  # whatever is asked for next must be written
        elif float(rate) != self.store._learning_rate:
            self.store._write_rate(float(rate))
        trainer.step(checked_update(trainer.update, group))

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.store._trainer.forget()
        self.param_groups[0]["params"][0].grad = None

    def state_dict(self) -> Any:
        self.store._trainer.tables.evict()
        self._attach()
        return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # The base class would copy the state, and cast it to the parameter's type and device.
        tables = self.store._trainer.tables
        given: Any = next(iter(state_dict["state"].values()), {})
        ours = {key for key in tables.tensors if not key.endswith(".weight")}
        if ours != set(given):
            odd = sorted(ours ^ set(given))
            raise ValueError(f"the state is for other tables or another optimizer: see {odd[0]!r}")
        if messages := _store_state.misfits(tables, given):
            raise ValueError("; ".join(messages))
        super().load_state_dict({**state_dict, "state": {}})
        _store_state.load(tables, given)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "state": defaultdict(dict), "store": self.store}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """`load_state_dict` comes here too, with a new group."""
        super().__setstate__(state)
        self._attach()
