"""A store of the C library, with tensors that show its memory. It knows nothing of autograd."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pumice import _native
from pumice._native import PLACEMENTS, POOLINGS, QUANTIZATIONS
from pumice._records import Feature, Lookup, StoreTable, new_lookup
from pumice.torch._arguments import is_about_metadata, on_plain_tensors, replace_all
from pumice.torch._operators import TORCH

FORMATS: dict[Any, int] = {
    None: 0,
    "int8": QUANTIZATIONS["int8_fused"],
    "int4": QUANTIZATIONS["int4_fused"],
    **QUANTIZATIONS,
}
PIECE = 2**24  # the most values that go through the device at once, on their way to a table


@dataclass(frozen=True)
class Table:
    """Describes one of a store's tables, as in `Table(1000, 64, torch.float16)`.

    Args:
        rows: the number of rows, which indices count from 0.
        columns: the width of a row.
        dtype: float32, the default, float16 or bfloat16.
        placement: "device", "host", or by default "auto", for the device while its budget lasts.
        cache_rows: how many rows of a table on the host are cached on the device. With 0, a table
            that "auto" left on the host gets a share of the budget.
        padding_idx: indices equal to this are left out.
        quantization: with "int8" or "int4", the table holds codes and cannot learn.
            `EmbeddingStore.quantized` makes such tables.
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
    """A store's totals so far, as `EmbeddingStore.counters` gives them.

    Attributes:
        device_bytes: the memory that the store holds on the device.
        host_bytes: the memory that it holds on the host.
        host_tables: how many tables lie on the host.
        cache_rows: how many rows the caches have room for.
        hits: indices that were found in a cache.
        misses: indices that were looked for in a cache, and not found.
        filled: rows that were brought into the caches.
        written: rows that were written back from them.
        skipped: bad indices that were left out.
    """

    device_bytes: int
    host_bytes: int
    host_tables: int
    cache_rows: int
    hits: int
    misses: int
    filled: int
    written: int
    skipped: int = 0


class StoreOptions(NamedTuple):
    """In the order that _native.Store takes them."""

    optimizer: int
    device_bytes: int
    round_to_nearest: bool
    seed: int


def number_of(name: str, value: Any, numbers: Mapping[Any, int]) -> int:
    if value not in numbers:
        raise ValueError(f"`{name}` is {value!r}, and must be one of {list(numbers)}")
    return numbers[value]


@functools.cache
def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def padding_of(table: Table) -> int | None:
    index = table.padding_idx
    return index + table.rows if index is not None and index < 0 else index


def describe(name: str, table: Table) -> StoreTable:
    placement = number_of("placement", table.placement, PLACEMENTS)
    codes = number_of("quantization", table.quantization, FORMATS)
    dtype = "uint8" if codes else type_name(table.dtype)
    return StoreTable(name, table.rows, table.columns, dtype, placement, table.cache_rows, codes)


def poolings_of(mode: str | Sequence[str], features: int) -> list[int]:
    modes = [mode] * features if isinstance(mode, str) else list(mode)
    if len(modes) != features:
        raise ValueError(f"there are {features} features, and {len(modes)} entries in `mode`")
    if "none" in modes and len(set(modes)) > 1:
        raise ValueError('`mode` must be "none" for all the features, or for none of them')
    return [number_of("mode", one, POOLINGS) for one in modes]


def pieces(tensor: Tensor) -> Iterator[slice]:
    """Ranges of rows that are small enough to be copied to a device."""
    step = max(1, PIECE // max(1, tensor.shape[1:].numel()))
    return (slice(start, start + step) for start in range(0, tensor.shape[0], step))


class CachedTensor(Tensor):
    """A tensor in host memory, some of whose rows may be in a cache on the GPU.

    The cache is written back and emptied before each use of the tensor. So reading gives the latest
    values, and writing leaves no stale ones, however long ago the tensor was handed out.
    """

    plain: Tensor
    evict: Callable[[], None]

    @staticmethod
    def around(plain: Tensor, evict: Callable[[], None]) -> Tensor:
        guarded = plain.as_subclass(CachedTensor)
        guarded.plain, guarded.evict = plain, evict
        return guarded

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if is_about_metadata(function):
            return on_plain_tensors(function, args, kwargs)
        met: list[CachedTensor] = []

        def unwrap(tensor: CachedTensor) -> Tensor:
            tensor.evict()
            met.append(tensor)
            return tensor.plain

        def guard_view(result: Tensor) -> Tensor:
            for one in met if result.layout == torch.strided else ():
                if result.untyped_storage().data_ptr() == one.plain.untyped_storage().data_ptr():
                    return cls.around(result, one.evict)
            return result

        args, kwargs = replace_all(cls, unwrap, (args, kwargs or {}))
        result = function(*args, **kwargs)
        return (
            result if function is Tensor.__reduce_ex__ else replace_all(Tensor, guard_view, result)
        )


class Tables:
    """On the meta device it has a store without rows, which says what state a real one would.

    The tensors of host tables are the CPU's, or if `mapped` the GPU's.
    """

    def __init__(
        self,
        tables: Mapping[str, Table],
        features: Sequence[str],
        mode: str | Sequence[str],
        options: StoreOptions,
        device: torch.device,
        skips: bool,
        mapped: bool = False,
    ) -> None:
        if tables and not features:
            raise ValueError("`features` is empty")
        self.tables, self.device, self.is_meta = dict(tables), device, device.type == "meta"
        self.gpu = device.index if device.type == "cuda" else None
        numbers = {name: number for number, name in enumerate(tables)}
        self.features = tuple(
            Feature(number_of("features", name, numbers), padding_of(tables[name]))
            for name in features
        )
        self.described = [describe(name, table) for name, table in tables.items()]
        self.poolings = poolings_of(mode, len(features))
        self.widths = [tables[name].columns for name in features]
        self.rows = sum(tables[name].rows for name in set(features))
        self.pools = POOLINGS["none"] not in self.poolings
        if not self.pools and len(set(self.widths)) > 1:
            raise ValueError(f'with `mode` "none" the tables must be equally wide: {self.widths}')

        counter = torch.zeros(1, dtype=torch.int64, device="cpu" if self.is_meta else device)
        hollow = (table._replace(rows=min(table.rows, 0)) for table in self.described)
        described = tuple(hollow if self.is_meta else self.described)
        self.store = _native.Store(TORCH, counter, described, self.features, *options)
        self.skipped = counter if skips else None
        self.pooling = tuple(self.poolings) if len(set(self.poolings)) > 1 else self.poolings[0]
        self.width = sum(self.widths) if self.pools else self.widths[0]
        self.device_widths = torch.tensor(self.widths, device=counter.device)
        self.whole = self.lookup(None, None, None, 0)  # for calls that take no bags
        self.has_caches = self.store.counters()["cache_rows"] > 0
        self.tensors = {
            f"{name}.{part}": self.lend(memory, table.rows)
            for number, (name, table) in enumerate(tables.items())
            for part, memory in self.store.memory(number, mapped).items()
        }
        self.weights = [self.tensors[f"{name}.weight"] for name in tables]

    def lend(self, memory: _native.Memory, rows: int) -> Tensor:
        tensor = torch.utils.dlpack.from_dlpack(memory.__dlpack__())
        if not self.is_meta:
            return tensor
        return tensor.new_empty((tensor.shape[0] or rows, *tensor.shape[1:]), device="meta")

    def lookup(self, indices: Any, offsets: Any, weights: Any, batch: Any) -> Lookup:
        fields = (self.store, indices, offsets, weights, batch, self.pooling, None, self.skipped)
        return new_lookup(fields)

    def current_stream(self) -> int | None:
        """Its handle, or None on the CPU."""
        return None if self.gpu is None or not TORCH.stream else TORCH.stream(self.gpu)

    def counters(self) -> Counters:
        totals = self.store.counters()
        return Counters(**totals, skipped=0 if self.skipped is None else int(self.skipped))

    def evict(self) -> None:
        """Waits for the store's work, and empties the caches. Until the next lookup, `tensors` can
        then be read and written."""
        self.store.flush(True)

    def hand_out(self, key: str) -> Tensor:
        """One of `tensors`, for a user to keep."""
        tensor = self.tensors[key].detach()
        may_be_cached = self.has_caches and tensor.device.type == "cpu"
        return CachedTensor.around(tensor, self.evict) if may_be_cached else tensor

    def fill(self, name: str, values_of: Callable[[slice], Tensor]) -> None:
        """Sets a quantized table's rows, from floating-point values. `evict` must come first."""
        weight, codes = self.tensors[f"{name}.weight"], FORMATS[self.tables[name].quantization]
        for rows in () if self.is_meta else pieces(weight):
            values = values_of(rows).to(self.device, torch.float32)
            weight[rows] = _native.quantize(TORCH, values, codes)
