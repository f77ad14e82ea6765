"""The arguments of the extension's calls. It reads their fields by name."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple


class Lookup(NamedTuple):
    """A batch of bags, as pumice_embed takes it."""

    tables: Any  # one table's array, a list of an ArrayTable for each feature, or a _native.Store
    indices: Any
    offsets: Any  # None: all bags are equally long
    weights: Any  # None, or a float32 for each index; for a float64 table, a float64
    # The bags for each feature. A tuple has each feature's own, in one or more parts, and then
    # pooled bags come in one axis: by part, feature and sample.
    batch: int | tuple[int, ...]
    pooling: int | tuple[int, ...]  # from _native.POOLINGS; a tuple has each feature's own
    padding: int | None  # the index that is left out, if there is only one table
    skipped: Any = None  # an int64 array that counts bad indices, which are then no error


class ArrayTable(NamedTuple):
    weight: Any  # without gaps
    columns: int
    quantization: int  # from _native.QUANTIZATIONS, or 0
    padding: int | None


# Lookup(*fields) in a third of the time, which matters to a small call.
new_lookup: Callable[[tuple[Any, ...]], Lookup] = partial(tuple.__new__, Lookup)


class Update(NamedTuple):
    """How a backward pass changes the tables."""

    optimizer: int  # from _native.OPTIMIZERS
    learning_rate: float = 0.0
    epsilon: float = 0.0
    device_learning_rate: Any = None  # a float32 array that takes `learning_rate`'s place
    betas: tuple[float, float] = (0.0, 0.0)
    weight_decay: float = 0.0
    decay_mode: int = 0  # a pumice_decay_mode
    max_gradient: float = 0.0
    gradient_scale: Any = None  # a float32 array that multiplies the gradient
    skip: Any = None  # a float32 array: unless it is 0, nothing changes


class SparseGradient(NamedTuple):
    """Entries of the tables' gradient, each for one row."""

    used: Any  # an int64 array that says how many entries of the others are in use
    rows: Any  # int64 numbers
    values: Any  # a float32 row for each; for a float64 table, float64
    tables: Any = None  # int32 numbers of features, unless there is only one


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
