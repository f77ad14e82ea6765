"""A case's tables and batches, on PyTorch's default device, and the least that it must move."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from embed_cases import LONGEST_BAG, Case, Shape

from pumice.torch import EmbeddingStore, Table

LEARNING_RATE = 0.01


@dataclass(frozen=True)
class Batch:
    indices: torch.Tensor
    offsets: torch.Tensor
    weights: torch.Tensor | None

    def by_table(self, case: Case) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Each table's indices and the starts of its bags, as PyTorch takes them."""
        bounds = self.offsets[:: case.batch].tolist()
        starts = self.offsets[:-1].view(-1, case.batch)
        return [
            (self.indices[begin:end], first - begin)
            for begin, end, first in zip(bounds, bounds[1:], starts, strict=False)
        ]


def draw_lengths(case: Case, count: int) -> torch.Tensor:
    """The lengths of the bags, by batch, table and sample."""
    means = torch.tensor([float(table.length) for table in case.tables])[:, None]
    normal = torch.randn(count, len(case.tables), case.batch)
    lengths = means * torch.exp(case.sigma * normal - case.sigma**2 / 2)
    return lengths.round().clamp(max=LONGEST_BAG).long()


def draw_rows(case: Case, table: Shape, count: int) -> torch.Tensor:
    """The popular rows are scattered through the table."""
    if not case.zipf:
        return torch.randint(table.rows, (count,))
    shares = torch.arange(1, table.rows + 1, dtype=torch.float64).pow(-case.zipf).cumsum(0)
    ranks = torch.searchsorted(shares, torch.rand(count, dtype=torch.float64) * shares[-1])
    return torch.randperm(table.rows)[ranks.clamp(max=table.rows - 1)]


def draw_batches(case: Case, count: int) -> list[Batch]:
    lengths = draw_lengths(case, count)
    drawn = [
        draw_rows(case, table, sum(sizes)).split(sizes)
        for table, sizes in zip(case.tables, lengths.sum(2).T.tolist(), strict=True)
    ]
    batches = []
    for number in range(count):
        indices = torch.cat([parts[number] for parts in drawn])
        offsets = torch.cat([lengths.new_zeros(1), lengths[number].flatten().cumsum(0)])
        batches.append(Batch(indices, offsets, torch.rand(len(indices)) if case.weighted else None))
    return batches


def random_fill(tables: Sequence[torch.Tensor]) -> None:
    """Values from -1 to 1, or rows of codes that start with a scale and a bias to that effect."""
    for table in tables:
        shape = (min(len(table), 100_003), table.shape[1])
        if table.dtype == torch.uint8:
            values = torch.randint(256, shape, dtype=torch.uint8)
            values[:, :4] = torch.tensor([1 / 128, -1], dtype=torch.float16).view(torch.uint8)
        else:
            values = (torch.rand(shape) * 2 - 1).to(table.dtype)
        for rows in table.split(len(values)):
            rows.copy_(values[: len(rows)])


def random_store(case: Case, **options: Any) -> tuple[EmbeddingStore, list[torch.Tensor]]:
    """A store for the case, and its tables."""
    tables = [
        Table(
            shape.rows,
            shape.width,
            case.dtype,
            "host" if case.on_host else "device",
            cache_rows=round(case.cached * shape.rows),
            quantization=f"int{case.bits}_tbe" if case.bits else None,
        )
        for shape in case.tables
    ]
    store = EmbeddingStore(tables, mode=case.mode, learning_rate=LEARNING_RATE, std=0, **options)
    weights = [store.weight(number) for number in range(len(tables))]
    random_fill(weights)
    return store, weights


def least_bytes(case: Case, batch: Batch, output: torch.Tensor) -> tuple[int, int]:
    """What the forward pass and a whole step must move: distinct rows, indices and outputs."""
    sizes = batch.offsets[:: case.batch].diff()
    tables = torch.repeat_interleave(torch.arange(len(sizes)), sizes)
    distinct = (batch.indices * len(sizes) + tables).unique() % len(sizes)
    rows = int(torch.tensor([case.row_bytes(table) for table in case.tables])[distinct].sum())
    arrays = (batch.indices, batch.offsets, batch.weights, output)
    others = sum(array.nbytes for array in arrays if array is not None)
    return rows + others, 3 * rows + 2 * others
