"""The embedding benchmarks' cases. Each kind is a distribution, and a seed draws cases from it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

import torch

# MLPerf's DLRM-DCNv2: each table's rows, and the length of its bags.
DLRM = [
    (40000000, 3), (39060, 2), (17295, 1), (7424, 2), (20265, 6), (3, 1), (7122, 1), (1543, 1),
    (63, 1), (40000000, 7), (3067956, 3), (405282, 8), (10, 1), (2209, 6), (11938, 9), (155, 5),
    (4, 1), (976, 1), (14, 1), (40000000, 12), (40000000, 100), (40000000, 27), (590152, 10),
    (12973, 3), (108, 1), (36, 1),
]  # fmt: skip
DLRM_MOST_ROWS = 5_000_000
LONGEST_BAG = 20_000


@dataclass(frozen=True)
class Shape:
    rows: int
    width: int
    length: float  # the mean of its bags


@dataclass(frozen=True)
class Case:
    tables: Sequence[Shape]
    batch: int
    dtype: torch.dtype = torch.float16
    sigma: float = 0  # of the bags' log-normal lengths; with 0 they are equal
    zipf: float = 1.05  # the exponent of the indices; with 0 they are uniform
    mode: str = "sum"
    weighted: bool = False
    on_host: bool = False
    cached: float = 0  # the share of a host table's rows that the device keeps
    bits: int = 0  # of a quantized table's codes

    def row_bytes(self, table: Shape) -> int:
        return table.width * self.bits // 8 + 4 if self.bits else table.width * self.dtype.itemsize

    def lookups(self) -> int:
        return round(self.batch * sum(table.length for table in self.tables))

    def __str__(self) -> str:
        def span(values: Sequence[float]) -> str:
            least, most = round(min(values)), round(max(values))
            return f"{least}" if least == most else f"{least}-{most}"

        words = [
            f"T={len(self.tables)} B={self.batch}",
            f"D={span([table.width for table in self.tables])}",
            f"L={span([table.length for table in self.tables])}",
            f"int{self.bits}" if self.bits else f"f{8 * self.dtype.itemsize}",
            f"sigma={self.sigma:g}" * bool(self.sigma),
            "uniform" * (not self.zipf),
            self.mode * (self.mode != "sum"),
            "weighted" * self.weighted,
            "cached" * bool(self.cached),
        ]
        return " ".join(filter(None, words))


def spread(draw: Random, least: float, most: float) -> int:
    """A number whose logarithm is uniform, so that each order of magnitude is as likely."""
    return round(math.exp(draw.uniform(math.log(least), math.log(most))))


def float_type(draw: Random) -> torch.dtype:
    return draw.choice([torch.float16, torch.float32])


# ---- The kinds. `number` counts a kind's cases, which take turns at what must not be missed. ----


def mlperf(draw: Random, number: int) -> Case:
    tables = [Shape(min(rows, DLRM_MOST_ROWS), 128, length) for rows, length in DLRM]
    return Case(tables, spread(draw, 4096, 16384), (torch.float16, torch.float32)[number % 2])


def one_hot(draw: Random, _number: int) -> Case:
    width = draw.choice([16, 32, 64, 128])
    tables = [Shape(min(rows, DLRM_MOST_ROWS), width, 1) for rows, _ in DLRM]
    return Case(tables, spread(draw, 1024, 65536), float_type(draw))


def uniform(draw: Random, number: int) -> Case:
    """Equal tables and equal bags. Every other case has uniform indices too."""
    tables = [Shape(spread(draw, 1e6, 2e6), 128, draw.randint(20, 64))] * spread(draw, 4, 32)
    case = Case(tables, spread(draw, 2048, 16384), float_type(draw), weighted=number % 4 >= 2)
    return case if number % 2 else replace(case, zipf=0)


def production(draw: Random, _number: int) -> Case:
    widths = [16, 32, 48, 64, 96, 128, 192, 256]
    tables = [
        Shape(spread(draw, 100, 2e6), draw.choice(widths), spread(draw, 1, 100))
        for _ in range(draw.randint(80, 400))
    ]
    return Case(tables, spread(draw, 128, 4096), sigma=1)


def weighted(draw: Random, number: int) -> Case:
    return replace(production(draw, number), weighted=True)


def long_bags(draw: Random, number: int) -> Case:
    """Heavy tails, and users' histories."""
    rows, width, count = spread(draw, 5e5, 5e6), draw.choice([64, 128]), spread(draw, 1, 4)
    if number % 2:
        tables = [Shape(rows, width, draw.randint(1000, 2000))] * count
        return Case(tables, spread(draw, 128, 512), sigma=1)
    return Case([Shape(rows, width, 50)] * count, spread(draw, 2048, 8192), sigma=2)


def odd_widths(draw: Random, number: int) -> Case:
    shape = Shape(spread(draw, 1e5, 1e6), (36, 50, 100, 1024)[number % 4], draw.randint(5, 40))
    tables, batch = [shape] * spread(draw, 2, 8), spread(draw, 1024, 8192)
    return Case(tables, batch, float_type(draw), sigma=1, mode=draw.choice(["sum", "mean"]))


def sequences(draw: Random, _number: int) -> Case:
    shape = Shape(spread(draw, 1e5, 2e6), draw.choice([64, 128, 256, 512]), 100)
    return Case([shape], spread(draw, 100, 5000), float_type(draw), sigma=1, mode="none")


def host(draw: Random, number: int) -> Case:
    width, count = draw.choice([64, 128, 256]), spread(draw, 1, 4)
    rows = round(draw.uniform(3e9, 4e9) / (2 * width * count))
    tables = [Shape(rows, width, draw.randint(10, 40))] * count
    return Case(tables, spread(draw, 4096, 16384), on_host=True, cached=number % 2 / 10)


def quantized(draw: Random, number: int) -> Case:
    case = (uniform, one_hot, production)[number % 3](draw, number // 3)
    return replace(case, bits=(8, 4)[number // 3 % 2], weighted=False)


DEVICE_KINDS = (mlperf, one_hot, uniform, production, weighted, long_bags, odd_widths, sequences)
KINDS: dict[str, Callable[[Random, int], Case]] = {
    kind.__name__: kind for kind in (*DEVICE_KINDS, host, quantized)
}


def at_most(case: Case, table_bytes: float) -> Case:
    """The case with as many rows as fit."""
    whole = sum(case.row_bytes(table) * table.rows for table in case.tables)
    shrink = max(1, whole / table_bytes)
    tables = [replace(table, rows=math.ceil(table.rows / shrink)) for table in case.tables]
    return replace(case, tables=tables)


def for_cpu(case: Case) -> Case:
    """The case with fewer rows and bags, so that it takes a CPU about as long as it did a GPU."""
    batch = max(16, min(case.batch // 4, case.batch * 200_000 // case.lookups()))
    return replace(at_most(case, 1e9), batch=batch)


def draw_cases(kind: str, seed: int, count: int) -> Iterator[Case]:
    """A kind's first cases. They do not depend on `count`, or on the other kinds."""
    draw = Random(f"{kind} {seed}")
    return (KINDS[kind](draw, number) for number in range(count))
