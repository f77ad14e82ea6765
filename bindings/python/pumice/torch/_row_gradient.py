"""The gradient of a store's tables, as entries for the rows that were used."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pumice import _native
from pumice._records import Lookup, SparseGradient, Update
from pumice.torch._operators import TORCH
from pumice.torch._tables import Tables


class Use(NamedTuple):
    """A lookup, and the gradient by its output."""

    lookup: Lookup
    gradient: Tensor
    stream: int | None  # that made the gradient, on a GPU


class RowGradient:
    """Only the device knows how many entries are in use. Asking it spares work on the others, but
    cannot be captured in a graph."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.entries = self.allocate(0)
        self.is_coalesced = True  # no row has two entries
        self.is_clean = True  # `values` holds zeros wherever it holds no gradient

    def allocate(self, capacity: int) -> SparseGradient:
        like = self.tables.device_widths
        return SparseGradient(
            used=like.new_zeros(1),
            rows=like.new_empty(capacity),
            values=like.new_empty((capacity, max(self.tables.widths)), dtype=torch.float32),
            tables=like.new_empty(capacity, dtype=torch.int32),
        )

    @property
    def capacity(self) -> int:
        return len(self.entries.rows)

    def is_captured(self) -> bool:
        return self.tables.gpu is not None and torch.cuda.is_current_stream_capturing()

    def trim(self) -> None:
        if self.capacity and not self.is_captured():
            used, *arrays = self.entries
            count = int(used)
            self.entries = SparseGradient(used, *(array[:count] for array in arrays))

    def add(self, uses: Sequence[Use], max_gradient: float) -> None:
        self.trim()
        held, clamp = self.capacity, Update(0, max_gradient=max_gradient)
        added = sum(min(use.lookup.indices.numel(), self.tables.rows) for use in uses)
        if not added:
            return
        entries = self.allocate(held + added)
        for new, old in zip(entries, self.entries, strict=True) if held else ():
            new[: len(old)] = old
        for lookup, gradient, _ in uses:
            parts = (
                len(lookup.batch) // len(self.tables.widths) if type(lookup.batch) is tuple else 1
            )
            first = entries.used.clone() if parts > 1 else None
            _native.backward(TORCH, lookup, gradient, clamp, entries)
            if first is not None:  # the library took each part of a batch for a feature
                is_new = torch.arange(held + added, device=first.device) >= first
                entries.tables.copy_(entries.tables.where(~is_new, entries.tables // parts))
        self.replace(entries, is_coalesced=not held and len(uses) == 1)

    def replace(self, entries: SparseGradient, is_coalesced: bool) -> None:
        self.entries, self.is_coalesced, self.is_clean = entries, is_coalesced, False

    def coalesce(self) -> None:
        self.trim()
        if self.capacity and not self.is_coalesced:
            sums = self.allocate(min(self.capacity, self.tables.rows))
            _native.backward(TORCH, self.tables.whole, sparse=self.entries, coalesced=sums)
            self.replace(sums, is_coalesced=True)
            self.trim()

    def values(self) -> Tensor:
        """Every element of the gradient that may not be zero, once, among zeros. Writing to them
        changes the gradient."""
        if not self.is_clean:
            self.coalesce()
            used, _, values, tables = self.entries
            if len(set(self.tables.widths)) > 1 or self.is_captured():
                widths = self.tables.device_widths
                rows, columns = (torch.arange(size, device=used.device) for size in values.shape)
                own = widths[tables.long().clamp(0, len(widths) - 1)] * (rows < used)
                values.masked_fill_(columns >= own[:, None], 0)
            self.is_clean = True
        flat: Tensor = self.entries.values.view(-1)
        return flat if len(flat) else flat.new_zeros(1)

    def apply(self, update: Update) -> None:
        """Updates the tables, and stays as it is."""
        if self.capacity:
            entries = self.entries._replace(used=self.entries.used.clone())
            _native.backward(TORCH, self.tables.whole, update=update, sparse=entries)
