"""Sharded tables, which a store holds and the backward pass updates.

The methods without a docstring are those of FBGEMM's SplitTableBatchedEmbeddingBagsCodegen that
TorchRec calls, with their names and arguments.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch import Tensor

from pumice import _native
from pumice._records import Lookup
from pumice.torch._operators import TORCH
from pumice.torch._tables import CachedTensor, StoreOptions, Table, Tables
from pumice.torchrec._options import (
    HONOURED,
    read_lookup_options,
    read_training_options,
    with_settings,
)
from pumice.torchrec._table_group import Batch, Shard, TableGroup

# FBGEMM's names for the optimizers' state, in its order.
STATE_NAMES = {"optimizer_state": "sum", "exp_avg": "exp_avg", "exp_avg_sq": "exp_avg_sq"}
HYPER_PARAMETERS = ("lr", "eps", "beta1", "beta2", "weight_decay")


class FusedTables(TableGroup):
    """TorchRec shows a rank's column shards of a table as one parameter, one below another. So they
    are one table of the store, and the ids of each are moved down to its rows."""

    def __init__(
        self,
        shards: Sequence[Shard],
        mode: str,
        dtype: torch.dtype,
        fused_params: Mapping[str, Any] | None,
        device: torch.device,
    ) -> None:
        super().__init__(shards, mode, read_lookup_options(fused_params), device)
        self.settings = {**HONOURED, **(fused_params or {})}
        self.options = options = read_training_options(fused_params)
        self.update = options.update
        self.anchor = torch.zeros(0, device=device, requires_grad=True)

        tables: dict[str, Table] = {}
        self.first_rows = []
        for shard in shards:
            above = tables.get(shard.table, Table(0, shard.columns, dtype))
            if above.columns != shard.columns:
                raise NotImplementedError(
                    f"a rank's column shards of `{shard.table}` must be equally wide, and are "
                    f"{above.columns} and {shard.columns}"
                )
            self.first_rows.append(above.rows)
            tables[shard.table] = self.placed(replace(above, rows=above.rows + shard.rows), shard)
        features = [shard.table for shard in shards for _ in range(shard.features)]
        store = StoreOptions(
            self.update.optimizer, 0, options.round_to_nearest, torch.initial_seed()
        )
        # A ShardedTensor's parts must be on the device of their rank, as FBGEMM's UVM tensors are.
        self.tables = Tables(tables, features, mode, store, device, skips=False, mapped=True)

        spans = [
            (first, shard.rows)
            for first, shard in zip(self.first_rows, shards, strict=True)
            for _ in range(shard.features)
        ]
        self.spans = torch.tensor(spans, device=device).T if len(tables) < len(shards) else None

    def placed(self, table: Table, shard: Shard) -> Table:
        if shard.compute_kernel == "fused_uvm_caching":
            rows = math.ceil(table.rows * min(self.options.cache_load_factor, 1))
            table = replace(table, cache_rows=rows)
        on_host = shard.compute_kernel != "fused" and not self.options.enforce_hbm
        if on_host:
            return replace(table, placement="host")
        return replace(table, placement="device", cache_rows=0)

    def __reduce__(self) -> NoReturn:
        raise NotImplementedError(
            "Pumice's sharded tables cannot be copied or pickled: use the model's `state_dict()`"
        )

    # ---- Steps ----

    def rows_to_read(self) -> Any:
        return self.tables.store

    def rows_of(self, ids: Tensor, offsets: Tensor, batch: Batch) -> Tensor:
        """An id past its own shard is negated, so that it is not found in the next one."""
        if self.spans is None or not ids.numel():
            return ids
        if isinstance(batch, int):
            ends = offsets[batch:-1:batch] if batch else offsets[:0]
        else:
            parts = len(batch) // len(self.widths)
            ends = offsets[list(itertools.accumulate(batch))[parts - 1 : -1 : parts]]
        positions = torch.arange(len(ids), device=ids.device)
        first, rows = self.spans[:, torch.searchsorted(ends.contiguous(), positions, right=True)]
        return torch.where((ids >= 0) & (ids < rows), ids + first, -ids.abs())

    def backward(self, lookup: Lookup, gradient: Tensor, weight_gradients: Tensor | None) -> None:
        if gradient.numel():
            _native.backward(TORCH, lookup, gradient, self.update, None, weight_gradients)

    def prefetch(
        self,
        indices: Tensor,
        offsets: Tensor,
        forward_stream: Any = None,  # the store itself orders the uses of its caches
        batch_size_per_feature_per_rank: Sequence[Sequence[int]] | None = None,
    ) -> None:
        batch = self.batch_of(offsets, batch_size_per_feature_per_rank)
        rows = self.rows_of(indices, offsets, batch)
        _native.prefetch(TORCH, self.lookup(rows, offsets, None, batch))

    # ---- Settings ----

    def get_learning_rate(self) -> float:
        return self.update.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        if lr != self.update.learning_rate:
            self.update_hyper_parameters({"lr": lr})

    def update_hyper_parameters(self, params_dict: Mapping[str, float]) -> None:
        settings = dict(self.settings)
        for name, value in params_dict.items():
            if name not in HYPER_PARAMETERS:
                raise NotImplementedError(f"Pumice has no hyper-parameter `{name}`")
            settings["learning_rate" if name == "lr" else name] = float(value)
        self.update = with_settings(self.update, settings, self.options.takes_decay)
        self.settings = settings

    def set_optimizer_step(self, step: int) -> None:
        for table in self.tables.tables:
            if f"{table}.step" in self.tables.tensors:
                self.tables.tensors[f"{table}.step"].fill_(step)

    # ---- State ----

    def view(self, table: str, part: str, rows: slice = slice(None)) -> Tensor:
        """Rows of a table or of its state, which stay current however long they are kept."""
        tensor = self.tables.tensors[f"{table}.{part}"][rows]
        is_cached = self.tables.has_caches and self.tables.tables[table].cache_rows
        return CachedTensor.around(tensor, self.tables.evict) if is_cached else tensor

    def by_shard(self, part: str) -> list[Tensor]:
        """Each shard's rows of its table, or of one slot of the state."""
        return [
            self.view(shard.table, part, slice(first, first + shard.rows))
            for first, shard in zip(self.first_rows, self.shards, strict=True)
        ]

    def split_embedding_weights(self) -> list[Tensor]:
        return self.by_shard("weight")

    def get_optimizer_state(self) -> list[dict[str, Tensor]]:
        slots = {
            name: self.by_shard(part)
            for part, name in STATE_NAMES.items()
            if f"{self.shards[0].table}.{part}" in self.tables.tensors
        }
        return [dict(zip(slots, state, strict=True)) for state in zip(*slots.values(), strict=True)]

    def flush(self) -> None:
        self.reset_cache_states()
        self.report_bad_ids()

    def reset_cache_states(self) -> None:
        if self.tables.has_caches:
            self.tables.evict()

    def reset_embedding_weight_momentum(
        self,
        pruned_indices: Tensor,
        pruned_indices_offsets: Tensor,
        logical_table_ids: Tensor,
        buffer_ids: Tensor,
    ) -> None:
        if self.options.optimizer != "rowwise_adagrad":  # FBGEMM clears no other's rows either
            return
        bounds, numbers = pruned_indices_offsets.tolist(), logical_table_ids.tolist()
        for number, buffer in zip(numbers, buffer_ids.tolist(), strict=True):
            rows = pruned_indices[bounds[buffer] : bounds[buffer + 1]] + self.first_rows[number]
            for part in ("weight", "optimizer_state"):
                self.view(self.shards[number].table, part).index_fill_(0, rows.to(self.device), 0)
