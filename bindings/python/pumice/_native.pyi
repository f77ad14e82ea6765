import os
from typing import Any, final

from pumice._bags import Lookup
from pumice._libraries import Library

version: str

def product(library: Library, equation: str | None, a: Any, b: Any, allow_tf32: bool, /) -> Any: ...
def embed(library: Library, lookup: Lookup, output_type: str | None = None, /) -> Any: ...
def prefetch(library: Library, lookup: Lookup, /) -> None: ...
def backward(
    library: Library,
    lookup: Lookup,
    gradient: Any,
    update: tuple[int, float, float, Any],  # optimizer, rate, epsilon, the rate on the device
    sparse: tuple[int, Any, Any, Any] | None,  # capacity, count, rows, values
    weight_gradients: Any,
    /,
) -> None: ...
def check() -> None: ...
def forget_stream(handle: int, /) -> bool: ...

@final
class Memory:
    def __dlpack__(self, **options: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class Store:
    def __new__(
        cls,
        library: Library,
        anchor: Any,
        # name, rows, columns, type, placement, cache_rows
        tables: tuple[tuple[str, int, int, str, int, int], ...],
        features: tuple[tuple[int, int | None], ...],  # table, padding index
        optimizer: int,
        device_bytes: int,
        round_to_nearest: bool,
        seed: int,
        /,
    ) -> Store: ...
    def memory(self, table: int, /) -> tuple[Memory, Memory | None, Memory | None]: ...
    def flush(self, evicts: bool, /) -> None: ...
    def counters(self) -> tuple[int, ...]: ...
    def save(self, path: str | os.PathLike[str], /) -> None: ...
    def load(self, path: str | os.PathLike[str], /) -> None: ...
