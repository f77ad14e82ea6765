"""The arguments of the extension's calls. It reads their fields by name."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple


class Lookup(NamedTuple):
    """A batch of bags, as pumice_embed takes it."""

    tables: Any  # one table's array, or a _native.Store
    indices: Any
    offsets: Any  # None: all bags are equally long
    weights: Any  # None, or a float32 for each index
    batch: int  # the bags for each table
    pooling: int  # from _native.POOLINGS
    padding: int | None  # the index that is left out; a store's features have their own


# Lookup(*fields) in a third of the time, which matters to a small call.
new_lookup: Callable[[tuple[Any, ...]], Lookup] = partial(tuple.__new__, Lookup)


class Update(NamedTuple):
    """How a backward pass changes the tables."""

    optimizer: int  # from _native.OPTIMIZERS
    learning_rate: float = 0.0
    epsilon: float = 0.0
    device_learning_rate: Any = None  # a float32 array that takes `learning_rate`'s place


class SparseGradient(NamedTuple):
    """The rows of one table's gradient that a batch used."""

    used: Any  # an int64 array that says how many entries of the other two are in use
    rows: Any  # int64 numbers
    values: Any  # a float32 row for each


class StoreTable(NamedTuple):
    name: str
    rows: int
    columns: int
    dtype: str  # such as "float32"
    placement: int  # from _native.PLACEMENTS
    cache_rows: int = 0
    quantization: int = 0  # from _native.QUANTIZATIONS


class Feature(NamedTuple):
    table: int  # its position among the store's
    padding: int | None = None
