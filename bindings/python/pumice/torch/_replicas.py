"""Keeps the copies of a store on several ranks the same, as data-parallel training needs."""

import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed

from pumice._records import SparseGradient
from pumice.torch._row_gradient import RowGradient
from pumice.torch._tables import Tables, pieces


def gather(tensor: Tensor, group: Any) -> list[Tensor]:
    gathered = [torch.empty_like(tensor) for _ in range(distributed.get_world_size(group))]
    distributed.all_gather(gathered, tensor, group)
    return gathered


def join(array: Tensor, counts: Sequence[int], group: Any) -> Tensor:
    """All the ranks' arrays, end to end. `counts` has their lengths."""
    padded = array.new_empty((max(counts), *array.shape[1:]))
    padded[: len(array)] = array
    parts = zip(gather(padded, group), counts, strict=True)
    return torch.cat([part[:count] for part, count in parts])


class Replicas:
    """The ranks that each have a copy, as one process group for each axis of their mesh."""

    def __init__(self, groups: Sequence[Any], averages: bool | None) -> None:
        self.groups = groups
        self.agree = False  # whether the tables have been broadcast
        # Whether the next backward pass averages the gradient, or keeps it for a later one that
        # does. None: the module was called without its wrapper, and learns by itself.
        self.averages = self.averages_by_default = averages

    def begin_update(self) -> bool | None:
        """Gives `averages`, which holds for one backward pass."""
        averages, self.averages = self.averages, self.averages_by_default
        return averages

    def broadcast(self, tables: Tables) -> None:
        """Gives every rank the first one's tables and state."""
        shapes = [(key, tensor.shape, tensor.dtype) for key, tensor in tables.tensors.items()]
        digest = torch.tensor([zlib.crc32(repr(shapes).encode())], device=tables.device)
        tables.evict()
        for group in self.groups:
            if len({int(one) for one in gather(digest, group)}) > 1:
                raise ValueError("the ranks' EmbeddingStores differ in their tables or optimizers")
            first = distributed.get_global_rank(group, 0)
            for tensor in tables.tensors.values():
                for rows in pieces(tensor):
                    piece = tensor[rows].to(tables.device)
                    distributed.broadcast(piece, first, group)
                    tensor[rows] = piece
        self.agree = True

    def average(self, gradient: RowGradient) -> None:
        """Every rank gets all the entries in the same order, and so the same bits."""
        if gradient.is_captured():
            raise NotImplementedError("averaging a store's gradient cannot be captured in a graph")
        for group in self.groups:
            gradient.coalesce()
            used, *arrays = gradient.entries
            counts = torch.cat(gather(used, group)).tolist()
            if sum(counts):
                rows, values, tables = (join(array, counts, group) for array in arrays)
                used, values = torch.full_like(used, sum(counts)), values.div_(len(counts))
                gradient.replace(SparseGradient(used, rows, values, tables), is_coalesced=False)
