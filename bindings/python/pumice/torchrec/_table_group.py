"""Looks a KeyedJaggedTensor up in a rank's group of tables, in one call of the library.

A step of TorchRec's is often bound by the host, so this path goes past PyTorch's dispatcher.
"""

import itertools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pumice import _native
from pumice._native import POOLINGS
from pumice._records import Lookup, new_lookup
from pumice.torch._operators import TORCH
from pumice.torch._tables import type_name
from pumice.torchrec._jagged import segment_positions
from pumice.torchrec._options import LookupOptions

MOST_FEATURES = 2048  # in one call of pumice_embed_backward
LOOKUPS_BETWEEN_WARNINGS = 1000  # since reading the count of bad ids waits for the GPU
Batch = int | tuple[int, ...]  # as in a Lookup


class Shard(NamedTuple):
    """The part of a table that this rank holds."""

    table: str
    rows: int
    columns: int
    features: int  # that read it
    compute_kernel: str


class TableGroup(ABC):
    """The features come shard by shard. `anchor` is what autograd knows the tables by."""

    anchor: Tensor

    def __init__(
        self, shards: Sequence[Shard], mode: str, options: LookupOptions, device: torch.device
    ) -> None:
        self.shards, self.device = shards, device
        self.widths = [shard.columns for shard in shards for _ in range(shard.features)]
        if len(self.widths) > MOST_FEATURES:
            raise NotImplementedError(
                f"Pumice takes at most {MOST_FEATURES} features in a rank's group of tables, and "
                f"the group of `{shards[0].table}` has {len(self.widths)}. Give some of its tables "
                "another `_batch_key` among their optimizer's arguments"
            )
        self.pooling, self.pools = POOLINGS[mode], mode != "none"
        self.output_type = type_name(options.output_dtype)
        self.warns = options.bad_ids == "warn"
        raises = options.bad_ids == "raise"
        self.skipped = None if raises else torch.zeros(1, dtype=torch.int64, device=device)
        self.lookups = self.reported = 0

    @abstractmethod
    def rows_to_read(self) -> Any:
        """The `tables` of a Lookup."""

    @abstractmethod
    def backward(
        self, lookup: Lookup, gradient: Tensor, weight_gradients: Tensor | None
    ) -> Tensor | None:
        """Fills in `weight_gradients`, and gives the anchor's gradient."""

    def lookup(self, indices: Tensor, offsets: Tensor, weights: Any, batch: Batch) -> Lookup:
        tables = self.rows_to_read()
        return new_lookup(
            (tables, indices, offsets, weights, batch, self.pooling, None, self.skipped)
        )

    def rows_of(self, ids: Tensor, _offsets: Tensor, _batch: Batch) -> Tensor:
        return ids

    def batch_of(self, offsets: Tensor, sizes: Sequence[Sequence[int]] | None) -> Batch:
        """`sizes` has each feature's bags from each rank, if the batch is variable."""
        features, bags = len(self.widths), offsets.shape[0] - 1
        if sizes is None:
            if bags % features:
                raise ValueError(f"{bags} bags cannot be shared equally by {features} features")
            batch: int = bags // features
            return batch
        if self.pools and features * len(sizes[0]) <= MOST_FEATURES:
            return tuple(itertools.chain.from_iterable(sizes))
        return tuple(map(sum, sizes))

    @torch.compiler.disable
    def pool(self, features: Any) -> Tensor:
        """A variable batch's bags come in one axis: by rank, feature and sample."""
        offsets, weights = features.offsets(), features.weights_or_none()
        sizes = features.stride_per_key_per_rank() if features.variable_stride_per_key() else None
        batch = self.batch_of(offsets, sizes)
        if weights is not None:  # TorchRec passes other things there too, as integers
            weights = weights.float() if self.pools and weights.is_floating_point() else None
        indices = self.rows_of(features.values(), offsets, batch)
        pooled: Tensor = Pool.apply(self.anchor, weights, self, indices, offsets, batch)

        self.lookups += 1
        if self.lookups % LOOKUPS_BETWEEN_WARNINGS == 1:
            self.report_bad_ids()
        if sizes and self.pools and len(self.widths) * len(sizes[0]) > MOST_FEATURES:
            return self.order_by_rank(pooled, sizes)
        return pooled

    def order_by_rank(self, pooled: Tensor, sizes: Sequence[Sequence[int]]) -> Tensor:
        """From the order by feature. The library does this itself while it can take each rank's
        part of a feature for a feature of its own."""
        lengths = torch.tensor(sizes) * torch.tensor(self.widths)[:, None]
        starts = lengths.flatten().cumsum(0).view_as(lengths) - lengths
        by_rank = torch.stack([starts.T.flatten(), lengths.T.flatten()]).to(pooled.device)
        return pooled.index_select(0, segment_positions(by_rank[0], by_rank[1], len(pooled)))

    def report_bad_ids(self) -> None:
        if not self.warns or self.skipped is None or self.skipped.is_meta:
            return
        if self.skipped.is_cuda and torch.cuda.is_current_stream_capturing():
            return
        before, self.reported = self.reported, int(self.skipped)
        if self.reported > before:
            names = ", ".join(dict.fromkeys(shard.table for shard in self.shards))
            warnings.warn(
                f"{self.reported} ids so far were outside their tables, and were left out. The "
                f"tables are among {names}. BoundsCheckMode.FATAL names the first such id",
                RuntimeWarning,
                stacklevel=1,
            )


class Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        _anchor, weights, group, indices, offsets, batch = arguments
        ctx.group, ctx.batch = group, batch
        ctx.save_for_backward(indices, offsets, weights)
        lookup = group.lookup(indices, offsets, weights, batch)
        return _native.embed(TORCH, lookup, group.output_type)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Any:
        lookup = ctx.group.lookup(*ctx.saved_tensors, ctx.batch)
        weights = lookup.weights
        by_weights = weights.new_zeros(weights.shape) if ctx.needs_input_grad[1] else None
        by_anchor = ctx.group.backward(lookup, gradient, by_weights)
        return by_anchor, by_weights, None, None, None, None
