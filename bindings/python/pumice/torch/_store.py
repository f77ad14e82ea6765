"""Many tables in one module, which places, caches and trains them.

Users' pickles name this file, `Table` in it, and the module's attributes, so none of those can be
renamed. An attribute that older pickles lack has its default in the class.
"""

import contextlib
import copy
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy
from torch.nn import Parameter

from pumice import _native
from pumice._bags import check_weights
from pumice._native import OPTIMIZERS
from pumice._records import Update
from pumice.torch import _store_state
from pumice.torch._backward import follow_loss_scaling
from pumice.torch._exported import pool_held_tables
from pumice.torch._functions import is_recorded
from pumice.torch._operators import TORCH
from pumice.torch._private import is_exporting, is_setting_state_dict
from pumice.torch._replicas import Replicas
from pumice.torch._store_calls import store_pool
from pumice.torch._store_shapes import count_batch, flat_size, flatten_batches
from pumice.torch._tables import Counters, StoreOptions, Table, Tables, number_of, padding_of
from pumice.torch._trainer import Trainer
from pumice.torch._wrappers import follow_wrappers

DECAY_MODES = {"decoupled": 0, "l2": 1}
SKIPS = {"raise": False, "skip": True}


def check_range(name: str, value: float, end: float = math.inf) -> float:
    if not 0 <= value < end:
        raise ValueError(f"`{name}` is {value}, and must be from 0 to below {end}")
    return float(value)


def checked_update(update: Update, settings: Mapping[str, Any]) -> Update:
    """`settings` has the names of a parameter group."""
    if "betas" in settings:
        beta1, beta2 = (check_range("betas", beta, 1) for beta in settings["betas"])
        # The library takes two zeros for its defaults.
        update = update._replace(betas=(beta1, beta2 or sys.float_info.min))
    return update._replace(
        epsilon=check_range("epsilon", settings["eps"]),
        weight_decay=check_range("weight_decay", settings["weight_decay"]),
    )


class EmbeddingStore(torch.nn.Module):
    """Pools bags from many tables in one launch, and updates their rows as `backward()` ends.

    With a `StoreOptimizer`, the update waits for its `step()` instead.

    Args:
        tables: a `Table` for each name, or a list of them, which names them "0", "1" and so on.
        features: the table that each feature reads. By default each table has one.
        mode: "sum", "mean" or "max", or a list with one for each feature. With "none", each index
            gives a row.
        optimizer: "sgd", "adagrad", "rowwise_adagrad", "adam", "partial_rowwise_adam", or None for
            tables that do not learn. Only the rows that a batch uses change, and only their state.
        learning_rate: can be set at any time, between the replays of a graph too.
        epsilon: what Adagrad and Adam add to their divisor.
        betas: the decay rates of Adam's two moments.
        weight_decay: acts only on the rows that are updated.
        decay_mode: "decoupled" as in AdamW, or "l2" to add the decay to the gradient.
        max_gradient: clamps each element of the output's gradient, as FBGEMM's clipping does.
        bad_indices: "raise", or "skip" to leave them out as padding is, and count them.
        output_dtype: float32, float16 or bfloat16.
        device: where the lookups run.
        device_bytes: the budget for tables, state and caches. 0: three quarters of the device.
        round_to_nearest: turns off the stochastic rounding of float16 and bfloat16 updates.
        seed: the seed of that rounding.
        std: the standard deviation of the tables' first values. 0 leaves zeros, which is quick.
    """

    _betas = (0.9, 0.999)
    _weight_decay = 0.0
    _decay_mode = "decoupled"
    _max_gradient: float | None = None
    _bad_indices = "raise"
    _group: dict[str, Any] | None = None  # a StoreOptimizer's

    def __init__(
        self,
        tables: Mapping[str, Table] | Sequence[Table],
        *,
        features: Sequence[str | int] | None = None,
        mode: str | Sequence[str] = "sum",
        optimizer: str | None = "sgd",
        learning_rate: float = 0.01,
        epsilon: float = 1e-8,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
        decay_mode: str = "decoupled",
        max_gradient: float | None = None,
        bad_indices: str = "raise",
        output_dtype: torch.dtype = torch.float32,
        device: torch.device | str | None = None,
        device_bytes: int = 0,
        round_to_nearest: bool = False,
        seed: int = 0,
        std: float = 1.0,
    ) -> None:
        super().__init__()
        named = tables.items() if isinstance(tables, Mapping) else enumerate(tables)
        self.tables = {str(name): table for name, table in named}
        self.features = [str(name) for name in (self.tables if features is None else features)]
        self.mode, self.optimizer, self.output_dtype = mode, optimizer, output_dtype
        self._epsilon, self._learning_rate, self._betas = epsilon, learning_rate, betas
        self._weight_decay, self._decay_mode = weight_decay, decay_mode
        self._max_gradient, self._bad_indices = max_gradient, bad_indices
        if device_bytes < 0:
            raise ValueError(f"`device_bytes` is {device_bytes}")
        if max_gradient is not None and not max_gradient > 0:
            raise ValueError(f"`max_gradient` is {max_gradient}, and must be above 0, or None")
        if optimizer and any(table.quantization for table in self.tables.values()):
            raise ValueError("quantized tables cannot learn, so `optimizer` must be None")
        self._options = (device_bytes, round_to_nearest, seed)
        anchor = torch.zeros(1, dtype=torch.float32, device=device)
        self._anchor = Parameter(anchor, requires_grad=optimizer is not None)
        self._create()
        if std:
            self.reset_parameters(std)

    def _create(self) -> None:
        """Makes the tables, all zeros, on the anchor's device."""
        follow_wrappers()
        follow_loss_scaling()
        device, optimizer = self._anchor.device, number_of("optimizer", self.optimizer, OPTIMIZERS)
        skips = bool(number_of("bad_indices", self._bad_indices, SKIPS))
        options = StoreOptions(optimizer, *self._options)
        update = checked_update(Update(optimizer), self._settings())._replace(
            decay_mode=number_of("decay_mode", self._decay_mode, DECAY_MODES),
            max_gradient=self._max_gradient or 0,
        )
        with torch.inference_mode(False):  # or they could be written only in that mode
            tables = Tables(self.tables, self.features, self.mode, options, device, skips)
            rate = torch.empty((), dtype=torch.float32, device=device)
        self._trainer = Trainer(tables, update._replace(device_learning_rate=rate), self._anchor)
        self._handle = self._trainer.handle
        self._write_rate(self._learning_rate)

    def reset_parameters(self, std: float = 1.0) -> None:
        """Draws the tables' values anew. A padding row is zeros."""
        tables = self._trainer.tables
        tables.evict()
        for (name, table), weight in zip(self.tables.items(), tables.weights, strict=True):
            if table.quantization:
                blank = torch.zeros((), device=tables.device).expand(table.rows, table.columns)
                tables.fill(name, lambda rows, blank=blank: torch.normal(blank[rows], std))  # type: ignore[misc]
            else:
                weight.normal_(0, std)
            padding = padding_of(table)
            if padding is not None and 0 <= padding < table.rows:
                weight[padding] = 0

    def extra_repr(self) -> str:
        return f"{len(self.tables)} tables, mode={self.mode!r}, optimizer={self.optimizer!r}"

    # ---- Learning ----

    @property
    def learning_rate(self) -> float:
        """The optimizer's rate, which can be set at any time."""
        return float(self._group["lr"]) if self._group else self._learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._write_rate(rate)
        if self._group and isinstance(self._group["lr"], Tensor):
            self._group["lr"].fill_(rate)
        elif self._group:
            self._group["lr"] = rate

    def _write_rate(self, rate: float) -> None:
        if not math.isfinite(rate):
            raise ValueError(f"`learning_rate` is {rate}")
        self._learning_rate = rate
        self._trainer.update.device_learning_rate.fill_(rate)

    def _settings(self) -> dict[str, Any]:
        """By their names in a parameter group."""
        betas = {"betas": self._betas} if str(self.optimizer).endswith("adam") else {}
        rate = self.learning_rate
        return {"lr": rate, "eps": self._epsilon, "weight_decay": self._weight_decay, **betas}

    def _accumulate(self, group: dict[str, Any]) -> None:
        self._group, self._trainer.accumulates = group, True

    def _learns(self) -> bool:
        return self.optimizer is not None and self._anchor.requires_grad

    # ---- Lookups ----

    def forward(
        self,
        input: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
        batch_sizes: Sequence[int] | Sequence[Sequence[int]] | None = None,
    ) -> Tensor:
        """Gives a row for each sample, with its features' bags side by side.

        `input` holds the indices, feature by feature. Bag b of feature f runs from
        `offsets[f * batch + b]` to the next offset. Without `offsets`, all bags are equally long.

        With `batch_sizes`, each feature has its own number of bags, and the pooled bags come one
        after another in a single axis. If each feature has a list, such as a number for each rank,
        they come by that list, then by feature.
        """
        weights, tables = per_sample_weights, self._trainer.tables
        recorded = is_recorded(input, offsets, weights)
        if recorded and isinstance(input, Proxy):
            arguments = (self, input, offsets, weights, batch_sizes)
            return input.tracer.create_proxy("call_method", "forward", arguments, {})
        anchor = self._parameters["_anchor"]
        if not self.optimizer and anchor.requires_grad:
            anchor = anchor.detach()
        features = len(tables.widths)
        batches = None if batch_sizes is None else flatten_batches(batch_sizes, features)
        if weights is not None:
            if not recorded:
                check_weights(input, weights)
            weights = weights.float()
        if recorded or is_exporting():
            return pool_held_tables(
                tables, anchor, (weights, input, offsets, batches), self.output_dtype
            )

        batch = count_batch(features, input, offsets, batches)
        rows, width = batch if tables.pools else input.numel(), tables.width
        if batches and tables.pools:
            rows, width = flat_size(batches, tables.widths), 0
        bags = (self._handle, input, offsets, weights, batch, batches)
        return store_pool(anchor, rows, width, self.output_dtype, *bags)

    def prefetch(
        self,
        input: Tensor,
        offsets: Tensor | None = None,
        batch_sizes: Sequence[int] | Sequence[Sequence[int]] | None = None,
    ) -> None:
        """Brings a later batch's rows into the caches. On another stream it overlaps other work."""
        tables, features = self._real_tables(), len(self.features)
        batches = None if batch_sizes is None else flatten_batches(batch_sizes, features)
        batch = count_batch(features, input, offsets, batches)
        _native.prefetch(TORCH, tables.lookup(input, offsets, None, batches or batch))

    def counters(self) -> Counters:
        """Waits for the store's work, and gives its totals so far."""
        return self._trainer.tables.counters()

    # ---- State ----

    def _real_tables(self) -> Tables:
        if self._trainer.tables.is_meta:
            raise RuntimeError("the store is on the meta device: call `to_empty(device=...)` first")
        return self._trainer.tables

    def _state(self) -> dict[str, Tensor]:
        tables = self._trainer.tables
        tables.evict()
        return {key: tables.hand_out(key) for key in tables.tensors}

    def weight(self, table: str | int) -> Tensor:
        """The table itself, to read or write. A host table is the CPU's."""
        number_of("table", str(table), dict.fromkeys(self.tables, 0))
        self._trainer.tables.evict()
        return self._trainer.tables.hand_out(f"{table}.weight")

    def quantized(self, quantization: str = "int8") -> "EmbeddingStore":
        """A copy for serving, whose tables hold "int8" or "int4" codes and do not learn."""
        served = EmbeddingStore(
            {name: replace(one, quantization=quantization) for name, one in self.tables.items()},
            features=self.features,
            mode=self.mode,
            optimizer=None,
            bad_indices=self._bad_indices,
            output_dtype=self.output_dtype,
            device=self._real_tables().device,
            device_bytes=self._options[0],
            std=0,
        )
        if any(table.quantization for table in self.tables.values()):
            raise ValueError("the store's tables are quantized already")
        served.load_state_dict({f"{name}.weight": self.weight(name) for name in self.tables})
        served.train(self.training)
        return served

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a checkpoint, which C can load too. The last one stays until this one is whole.

        Another thread's updates wait for it. A file that is no checkpoint is not replaced: that
        raises FileExistsError.
        """
        self._real_tables().store.save(path)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Reads a checkpoint, or safetensors that have the tables as NAME or NAME.weight.

        So a file made from `state_dict()` will do, and so will a sharded model's index or folder.
        """
        self._real_tables().store.load(path)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + key: tensor for key, tensor in self._state().items()})

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Tensor],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """With `assign=True`, a store on the meta device moves to where the tensors are."""
        for hook in self._load_state_dict_pre_hooks.values():
            hook(
                state_dict,
                prefix,
                local_metadata,
                strict,
                missing_keys,
                unexpected_keys,
                error_msgs,
            )
        tables = self._trainer.tables
        ours, start = tables.tensors, len(prefix)
        given = {key[start:]: value for key, value in state_dict.items() if key.startswith(prefix)}
        unexpected_keys += [prefix + key for key in given if key not in ours]
        missing_keys += [
            prefix + key for key in ours if key.endswith(".weight") and key not in given
        ]
        given = {key: value for key, value in given.items() if key in ours}
        if messages := _store_state.misfits(tables, given):
            error_msgs += [prefix + message for message in messages]
            return
        devices = {value.device for value in given.values() if not value.is_meta}
        if tables.is_meta and devices and local_metadata.get("assign_to_params_buffers"):
            self.to_empty(device=max(devices, key=lambda device: device.type != "cpu"))
        elif tables.is_meta and devices:
            warnings.warn(
                "loading into a store on the meta device needs `assign=True`", stacklevel=1
            )
        _store_state.load(self._trainer.tables, given)

    def __getstate__(self) -> dict[str, Any]:
        """A copy is in no wrapper and has no StoreOptimizer, unless those are copied with it."""
        self._trainer.tables.evict()
        own = {"_trainer": self._trainer.tables.tensors, "_learning_rate": self.learning_rate}
        return {**vars(self), **own, "_group": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._create()
        _store_state.load(self._trainer.tables, state["_trainer"])

    def __deepcopy__(self, memo: dict[int, Any]) -> "EmbeddingStore":
        """As the default, but without a third copy of the tables on the way."""
        state = self.__getstate__()
        memo[id(state["_trainer"])] = state["_trainer"]
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(state, memo))
        return twin

    # ---- What PyTorch's utilities ask of a module ----

    def _apply(self, fn: Callable[[Tensor], Tensor], *options: Any, **more: Any) -> Any:
        """Follows the module to another device. The tables keep their own types."""
        probe = fn(torch.zeros(1, dtype=torch.float32, device=self._anchor.device))
        if self._learns() and probe.device.type == "cpu" and probe.is_shared():
            raise NotImplementedError("an EmbeddingStore's tables cannot learn in shared memory")
        super()._apply(lambda tensor: fn(tensor).float(), *options, **more)
        self._follow_anchor()
        return self

    def _follow_anchor(self) -> None:
        old = self._trainer
        old.adopt(self._anchor)
        if self._group:
            self._group["params"][:] = [self._anchor]
        if self._anchor.device == old.tables.device:
            return
        self._learning_rate = self.learning_rate
        self._create()
        self._trainer.accumulates, self._trainer.replicas = old.accumulates, old.replicas
        if not old.tables.is_meta:
            old.tables.evict()
            _store_state.load(self._trainer.tables, old.tables.tensors)

    def __setattr__(self, name: str, value: Any) -> None:
        """`fully_shard` replaces the parameter, at first by one that is spread over its mesh."""
        super().__setattr__(name, value)
        if name == "_anchor" and "_trainer" in vars(self):
            if hasattr(value, "device_mesh") and not self._trainer.replicas:
                self._trainer.replicas = Replicas(value.device_mesh.get_all_groups(), averages=True)
            self._follow_anchor()

    def __getattr__(self, name: str) -> Any:
        trainer = vars(self).get("_trainer")
        if name.startswith("_") or not isinstance(trainer, Trainer) or name in self._modules:
            return super().__getattr__(name)
        found = _store_state.find_path(trainer.tables, name)
        return super().__getattr__(name) if found is None else found

    def named_parameters(self, *options: Any, **more: Any) -> Any:
        # `set_model_state_dict` takes parameters and buffers for the keys of the state dict.
        return iter(()) if is_setting_state_dict() else super().named_parameters(*options, **more)

    def named_buffers(self, *options: Any, **more: Any) -> Any:
        if is_setting_state_dict():
            return iter(self._state().items())
        return super().named_buffers(*options, **more)

    @contextlib.contextmanager
    def _showing_tables(self) -> Iterator[None]:
        tables, before = self._trainer.tables, set(self._parameters)
        tables.evict()
        for name, weight in zip(self.tables, tables.weights, strict=True):
            if weight.is_floating_point():
                self._parameters[f"{name}.weight"] = Parameter(weight, requires_grad=False)
        try:
            yield
        finally:
            shown = {key: self._parameters.pop(key) for key in set(self._parameters) - before}
            self._trainer.adopt(self._anchor)
            for key, parameter in shown.items():
                if parameter.data_ptr() != tables.tensors[key].data_ptr():  # `data` was assigned
                    tables.tensors[key].copy_(parameter.detach())

    def _replicate_for_data_parallel(self) -> Any:
        raise NotImplementedError(
            "DataParallel cannot copy an EmbeddingStore: use DistributedDataParallel"
        )

    def __prepare_scriptable__(self) -> Any:
        raise NotImplementedError("an EmbeddingStore cannot be scripted: export it, or trace it")
