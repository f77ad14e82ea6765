"""Many tables in one module, which places, caches and trains them.

Users' pickles name this file, its classes and their attributes, so none of those can be renamed.
"""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch import Tensor

from pumice import _native
from pumice._bags import check_weights
from pumice._libraries import rank_of
from pumice._native import OPTIMIZERS, PLACEMENTS, POOLINGS, QUANTIZATIONS
from pumice._records import Feature, StoreTable, Update
from pumice.torch._operators import TORCH
from pumice.torch._store_calls import Trainer, find, store_pool, type_name


@dataclass(frozen=True)
class Table:
    """One of a store's tables.

    `placement` is "device", "host", or "auto" for the device while its budget lasts. A table on
    the host keeps `cache_rows` on the device; with 0, one left there by "auto" gets a share of the
    budget. Indices equal to `padding_idx` are left out. With a `quantization`, "int8" or "int4",
    the table holds codes and cannot learn; `EmbeddingStore.quantized` makes such tables.
    """

    rows: int
    columns: int
    dtype: torch.dtype = torch.float32
    placement: str = "auto"
    cache_rows: int = 0
    padding_idx: int | None = None
    quantization: str | None = None


@dataclass(frozen=True)
class Counters:
    """A store's totals so far."""

    device_bytes: int
    host_bytes: int
    host_tables: int
    cache_rows: int
    hits: int  # indices that were found in a cache
    misses: int
    filled: int  # rows brought into the caches
    written: int  # and written back


def number_of(name: str, value: Any, numbers: Mapping[Any, int]) -> int:
    if value not in numbers:
        raise ValueError(f"`{name}` is {value!r}, and must be one of {list(numbers)}")
    return numbers[value]


def describe(name: str, table: Table) -> StoreTable:
    placement = number_of("placement", table.placement, PLACEMENTS)
    formats = {None: 0, "int8": QUANTIZATIONS["int8_fused"], "int4": QUANTIZATIONS["int4_fused"]}
    codes = number_of("quantization", table.quantization, formats | QUANTIZATIONS)
    dtype = "uint8" if codes else type_name(table.dtype)
    return StoreTable(name, table.rows, table.columns, dtype, placement, table.cache_rows, codes)


def drop_gradient(anchor: Tensor) -> None:
    anchor.grad = None


class EmbeddingStore(torch.nn.Module):
    """Pools bags from many tables in one launch, and updates their rows in the backward pass.

    Args:
        tables: by name, or in a list that names them "0", "1" and so on.
        features: the table that each feature reads. By default each table has one.
        mode: "sum", "mean", "max", or "none" for a row for each index.
        optimizer: "sgd", "adagrad", "rowwise_adagrad", or None for tables that do not learn.
        learning_rate: can be set at any time, between the replays of a graph too.
        epsilon: Adagrad's.
        output_dtype: float32, float16 or bfloat16.
        device_bytes: the budget for tables, state and caches. 0: three quarters of the device.
        round_to_nearest: otherwise updates to float16 and bfloat16 are rounded stochastically.
        seed: of that rounding.
        std: of the tables' normal first values. 0 leaves zeros, which is quick.
    """

    def __init__(
        self,
        tables: Mapping[str, Table] | Sequence[Table],
        *,
        features: Sequence[str | int] | None = None,
        mode: str = "sum",
        optimizer: str | None = "sgd",
        learning_rate: float = 0.01,
        epsilon: float = 1e-8,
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
        self._epsilon, self._learning_rate = epsilon, learning_rate
        if device_bytes < 0:
            raise ValueError(f"`device_bytes` is {device_bytes}")
        self._options = (device_bytes, round_to_nearest, seed)
        self._anchor = torch.nn.Parameter(torch.zeros((), device=device), optimizer is not None)
        self._create()
        if std:
            self.reset_parameters(std)

    def _create(self) -> None:
        """Makes the store, all zeros, on the anchor's device."""
        if self.tables and not self.features:
            raise ValueError("`features` is empty")
        numbers = {name: number for number, name in enumerate(self.tables)}
        tables = tuple(describe(name, table) for name, table in self.tables.items())
        features = tuple(
            Feature(number_of("features", name, numbers), self._padding(name))
            for name in self.features
        )
        pooling = number_of("mode", self.mode, POOLINGS)
        optimizer = number_of("optimizer", self.optimizer, OPTIMIZERS)
        rate = torch.empty((), dtype=torch.float32, device=self._anchor.device)
        device_bytes, round_to_nearest, seed = self._options
        store = _native.Store(
            TORCH, rate, tables, features, optimizer, device_bytes, round_to_nearest, seed
        )
        update = Update(optimizer, epsilon=self._epsilon, device_learning_rate=rate)
        self._trainer = Trainer(store, pooling, update)
        self._handle = self._trainer.handle
        self.learning_rate = self._learning_rate

        widths = [self.tables[name].columns for name in self.features]
        self._width = widths[0] if self.mode == "none" else sum(widths)
        if optimizer and hasattr(self._anchor, "register_post_accumulate_grad_hook"):
            learns = self._anchor.requires_grad
            self._anchor.requires_grad_().register_post_accumulate_grad_hook(drop_gradient)
            self._anchor.requires_grad_(learns)

    def _padding(self, name: str) -> int | None:
        table = self.tables[name]
        index = table.padding_idx
        return index + table.rows if index is not None and index < 0 else index

    def reset_parameters(self, std: float = 1.0) -> None:
        """Draws the tables' values anew. A padding row is zeros."""
        state = self._state(evicts=True)
        for name, table in self.tables.items():
            if table.quantization:
                continue
            weight, padding = state[f"{name}.weight"].normal_(0, std), self._padding(name)
            if padding is not None and 0 <= padding < table.rows:
                weight[padding] = 0

    @property
    def learning_rate(self) -> float:
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if not math.isfinite(rate):
            raise ValueError(f"`learning_rate` is {rate}")
        self._learning_rate = rate
        self._trainer.update.device_learning_rate.fill_(rate)

    def extra_repr(self) -> str:
        return f"{len(self.tables)} tables, mode={self.mode!r}, optimizer={self.optimizer!r}"

    # ---- Lookups ----

    def _batch(self, indices: Tensor, offsets: Tensor | None) -> int:
        features, rank = len(self.features), rank_of(indices)
        if offsets is None and rank in (2, 3) and indices.shape[0] == features:
            return cast(int, indices.shape[1])
        if offsets is not None and rank == 1 and rank_of(offsets) == 1:
            bags: int = offsets.shape[0] - 1
            if bags >= 0 and bags % features == 0:
                return bags // features
        raise ValueError(
            f"with {features} features, `input` must be shaped ({features}, batch) or "
            f"({features}, batch, length), or have one axis and {features} * batch + 1 `offsets`"
        )

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """Gives a row for each sample, with its features' bags side by side.

        `input` holds the indices, feature by feature. Bag b of feature f runs from
        `offsets[f * batch + b]` to the next offset. Without `offsets`, all bags are equally long.
        """
        batch = self._batch(input, offsets)
        weights = per_sample_weights
        if weights is not None:
            check_weights(input, weights)
            weights = weights.float()
        rows = input.numel() if self.mode == "none" else batch
        anchor = self._anchor if self.optimizer else self._anchor.detach()
        bags = (self._handle, input, offsets, weights, batch)
        output: Tensor = store_pool(anchor, rows, self._width, self.output_dtype, *bags)
        return output

    def prefetch(self, input: Tensor, offsets: Tensor | None = None) -> None:
        """Brings a later batch's rows into the caches. On another stream it overlaps other work."""
        _, lookup = find(self._handle, input, offsets, None, self._batch(input, offsets))
        _native.prefetch(TORCH, lookup)

    def counters(self) -> Counters:
        """Waits for the store's work, and gives its totals so far."""
        return Counters(**self._trainer.store.counters())

    # ---- State ----

    def _state(self, evicts: bool) -> dict[str, Tensor]:
        """Tensors on the store's own memory. To be written to, they need the caches emptied."""
        store = self._trainer.store
        store.flush(evicts)
        return {
            f"{name}.{part}": torch.utils.dlpack.from_dlpack(memory.__dlpack__())
            for number, name in enumerate(self.tables)
            for part, memory in store.memory(number).items()
        }

    def weight(self, table: str | int) -> Tensor:
        """The table itself, to read or write until the next lookup. A host table is the CPU's."""
        number = number_of("table", str(table), {name: n for n, name in enumerate(self.tables)})
        store = self._trainer.store
        store.flush(True)
        return torch.utils.dlpack.from_dlpack(store.memory(number)["weight"].__dlpack__())

    def quantized(self, quantization: str = "int8") -> "EmbeddingStore":
        """A copy for serving, whose tables hold "int8" or "int4" codes."""
        copy = EmbeddingStore(
            {name: replace(t, quantization=quantization) for name, t in self.tables.items()},
            features=self.features,
            mode=self.mode,
            optimizer=None,
            output_dtype=self.output_dtype,
            device=self._anchor.device,
            device_bytes=self._options[0],
            std=0,
        )
        self._trainer.store.flush(False)
        for number in range(len(self.tables)):
            copy._trainer.store.quantize(self._trainer.store, number)
        return copy

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a checkpoint, which C can load too. The last one stays until this one is whole."""
        self._trainer.store.save(path)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Reads a checkpoint, or any safetensors file that has the tables by their names."""
        self._trainer.store.load(path)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination.update(
            {prefix + key: tensor for key, tensor in self._state(evicts=False).items()}
        )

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
        """A table that comes without its optimizer's state, as from PyTorch, starts that afresh."""
        ours = {prefix + key: tensor for key, tensor in self._state(evicts=True).items()}
        given = {key: value for key, value in state_dict.items() if key.startswith(prefix)}
        unexpected_keys += [key for key in given if key not in ours]
        missing_keys += [key for key in ours if key.endswith(".weight") and key not in given]
        misfits = [key for key in ours if key in given and given[key].shape != ours[key].shape]
        error_msgs += [
            f"{key} has the shape {tuple(given[key].shape)}, not {tuple(ours[key].shape)}"
            for key in misfits
        ]
        for key, tensor in {} if misfits else ours.items():
            table, _, part = key.rpartition(".")
            if key in given:
                tensor.copy_(given[key].detach())
            elif part != "random_state" and f"{table}.weight" in given:
                tensor.zero_()

    def _recreate(self, state: Mapping[str, Tensor]) -> None:
        self._create()
        for key, tensor in self._state(evicts=True).items():
            tensor.copy_(state[key])

    def _apply(self, fn: Callable[[Tensor], Tensor], *options: Any, **more: Any) -> Any:
        """Follows the module to another device. The tables keep their own types."""
        super()._apply(fn, *options, **more)
        if self._anchor.device != self._trainer.update.device_learning_rate.device:
            self._recreate(self._state(evicts=False))
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_trainer": self._state(evicts=False)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._recreate(state["_trainer"])
