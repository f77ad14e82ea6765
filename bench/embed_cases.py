"""The embedding benchmarks' shapes, tables and batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pumice.torch import EmbeddingStore, Table

BATCHES = 8  # taken in turn, so that no call finds the last one's rows in a cache
ZIPF = 1.15
LEARNING_RATE = 0.01

# MLPerf's DLRM-DCNv2: each table's rows, and the length of its bags.
DLRM = [
    (40000000, 3), (39060, 2), (17295, 1), (7424, 2), (20265, 6), (3, 1), (7122, 1), (1543, 1),
    (63, 1), (40000000, 7), (3067956, 3), (405282, 8), (10, 1), (2209, 6), (11938, 9), (155, 5),
    (4, 1), (976, 1), (14, 1), (40000000, 12), (40000000, 100), (40000000, 27), (590152, 10),
    (12973, 3), (108, 1), (36, 1),
]  # fmt: skip


@dataclass(frozen=True)
class Case:
    name: str
    tables: Sequence[tuple[int, int]]  # rows, and the length of a bag
    width: int
    batch: int

    def bytes_moved(self, row_bytes: int) -> int:
        """The rows asked for, the indices and an f16 output."""
        lookups = self.batch * sum(length for _, length in self.tables)
        return lookups * (row_bytes + 4) + 2 * self.batch * self.width * len(self.tables)


@dataclass(frozen=True)
class Batch:
    per_table: Sequence[torch.Tensor]
    indices: torch.Tensor
    offsets: torch.Tensor


def cases(on_gpu: bool) -> Iterator[Case]:
    rows, batch, cap = (10_000_000, 65536, 5_000_000) if on_gpu else (2_000_000, 16384, 1_000_000)
    yield Case("32 tables D=128 L=20", [(100_000, 20)] * 32, 128, 512)
    yield Case("MLPerf DLRM", [(min(size, cap), length) for size, length in DLRM], 128, batch // 8)
    for width in (16, 32, 128, 256):
        for length in (1, 20, 64):
            yield Case(f"D={width} L={length}", [(rows, length)], width, batch)


def draw_rows(rows: int, count: int, zipf: bool) -> torch.Tensor:
    if not zipf:
        return torch.randint(rows, (count,), dtype=torch.int32)
    shares = torch.arange(1, rows + 1, dtype=torch.float64).pow(-ZIPF).cumsum(0)
    ranks = torch.searchsorted(shares, torch.rand(count, dtype=torch.float64) * shares[-1])
    return torch.randperm(rows, dtype=torch.int32)[ranks.clamp(max=rows - 1)]


def draw_batches(case: Case, zipf: bool) -> list[Batch]:
    drawn = [
        draw_rows(rows, BATCHES * case.batch * length, zipf).view(BATCHES, case.batch, length)
        for rows, length in case.tables
    ]
    lengths = torch.tensor([length for _, length in case.tables]).repeat_interleave(case.batch)
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]).int()
    return [
        Batch([d[i] for d in drawn], torch.cat([d[i].flatten() for d in drawn]), offsets)
        for i in range(BATCHES)
    ]


def random_fill(table: torch.Tensor) -> torch.Tensor:
    values = (torch.rand(100_003, table.shape[1]) * 2 - 1).to(table.dtype)
    for rows in table.split(len(values)):
        rows.copy_(values[: len(rows)])
    return table


def random_store(
    case: Case, dtype: torch.dtype, **options: Any
) -> tuple[EmbeddingStore, list[torch.Tensor]]:
    """A store on the default device, and its tables. Like the peers, it rounds to nearest."""
    tables = [Table(rows, case.width, dtype, "device") for rows, _ in case.tables]
    store = EmbeddingStore(
        tables, learning_rate=LEARNING_RATE, round_to_nearest=True, std=0, **options
    )
    return store, [random_fill(store.weight(number)) for number in range(len(tables))]


def bag_starts(case: Case) -> list[torch.Tensor]:
    """Each table's offsets, as PyTorch takes them."""
    return [torch.arange(case.batch, dtype=torch.int32) * length for _, length in case.tables]
