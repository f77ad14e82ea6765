import os
from typing import Any, final

from pumice._libraries import Library
from pumice._records import Feature, Lookup, SparseGradient, StoreTable, Update

version: str

# The C interface's enums, by the names that users give.
OPTIMIZERS: dict[str | None, int]
PLACEMENTS: dict[str, int]
POOLINGS: dict[str, int]
QUANTIZATIONS: dict[str, int]

class OpaqueArrayError(TypeError): ...  # an operand is not plain memory

def product(
    library: Library,
    equation: str | None,
    a: Any,
    b: Any,
    allow_tf32: bool,
    batch_invariant: bool,
    /,
) -> Any: ...
def linear(
    library: Library, x: Any, weight: Any, bias: Any, allow_tf32: bool, batch_invariant: bool, /
) -> Any: ...
def scaled(
    library: Library,
    a: Any,
    b: Any,
    a_scale: Any,
    b_scale: Any,
    bias: Any,
    output_type: str | None,
    batch_invariant: bool,
    /,
) -> Any: ...
def grouped(
    library: Library,
    a: Any,
    b: Any,
    ends: Any,
    a_scale: Any,
    b_scale: Any,
    output_type: str | None,
    allow_tf32: bool,
    batch_invariant: bool,
    /,
) -> Any: ...
def embed(library: Library, lookup: Lookup, output_type: str | None = None, /) -> Any: ...
def prefetch(library: Library, lookup: Lookup, /) -> None: ...
def backward(
    library: Library,
    lookup: Lookup,
    gradient: Any = None,
    update: Update | None = None,
    sparse: SparseGradient | None = None,
    weight_gradients: Any = None,
    coalesced: SparseGradient | None = None,
) -> None: ...

# The rows and values of an entry for each index, or None if there are over `most` or it is unfit.
def spread(library: Library, lookup: Lookup, gradient: Any, most: int, /) -> Any: ...
def quantize(library: Library, weight: Any, quantization: int, /) -> Any: ...  # to rows of bytes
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
        device_array: Any,  # any array on the store's device
        tables: tuple[StoreTable, ...],
        features: tuple[Feature, ...],
        optimizer: int = 0,
        device_bytes: int = 0,
        round_to_nearest: bool = False,
        seed: int = 0,
        /,
    ) -> Store: ...
    # "weight", and each slot of state. If `mapped`, what lies on the host is lent as the GPU's.
    def memory(self, table: int, mapped: bool = False, /) -> dict[str, Memory]: ...
    def flush(self, evicts: bool, /) -> None: ...
    def counters(self) -> dict[str, int]: ...
    def save(self, path: str | os.PathLike[str], /) -> None: ...
    def load(self, path: str | os.PathLike[str], /) -> None: ...
