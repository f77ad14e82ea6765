"""What differs between array libraries. None is imported until one of its arrays is met."""

import importlib
import sys
import threading
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

from pumice import _native

Array = TypeVar("Array")


class Library(NamedTuple):
    """How to use one library's arrays. The extension reads the fields by name."""

    array_type: type
    # To a DLPack capsule; or to one of another type of the same size, and the true type's name.
    export: Callable[[Any], object]
    contiguous: Callable[[Any], Any]  # copies to a plain array with no gaps
    one: Callable[[Any], Any]  # an array without axes, of another's type and device
    namespace: Any
    # Either the library makes a result, from an array on its device, a shape and a type's name,
    empty: Callable[[Any, tuple[int, ...], str], Any] | None = None
    adopt: Callable[[_native.Memory], Any] | None = None  # or it takes one that is finished.
    # The current stream's handle, on the GPU of that number. None: the default stream.
    stream: Callable[[int], int] | None = None
    exchange: object = None  # DLPack's table of C functions, in place of `export` and `stream`
    # Two kinds of view that DLPack cannot describe.
    is_negated: Callable[[Any], bool] | None = None
    is_conjugated: Callable[[Any], bool] | None = None


@cache
def name_of_type(dtype: Any) -> str | None:
    """Such as "float32", for any library's type. None stays None."""
    return None if dtype is None else getattr(dtype, "__name__", str(dtype)).rpartition(".")[2]


def is_from_ml_dtypes(dtype: Any) -> bool:
    """That package adds bfloat16 and the float8 types to NumPy, whose DLPack knows none of them."""
    return bool(dtype.type.__module__ == "ml_dtypes")


def numpy_library(numpy: Any) -> Library:
    def export(array: Any) -> object:
        try:
            return array.__dlpack__()
        except (BufferError, RuntimeError, TypeError):  # by NumPy's version
            if is_from_ml_dtypes(array.dtype):
                return export(array.view(f"u{array.itemsize}")), name_of_type(array.dtype)
            if array.dtype.kind not in "fiuc":
                raise TypeError(f"Pumice takes no NumPy arrays of {array.dtype}") from None
        if not (array.dtype.isnative and array.flags.aligned):
            return contiguous(array).__dlpack__()
        # Before 2.1 NumPy cannot export a read-only array, such as a mapped file. No call writes
        # to an operand, so it goes as a view that does not say so.
        interface = dict(array.__array_interface__, data=(array.ctypes.data, False))
        return numpy.asarray(
            SimpleNamespace(__array_interface__=interface, base=array)
        ).__dlpack__()

    def contiguous(array: Any) -> Any:
        return numpy.array(array, array.dtype.newbyteorder("="), order="C")

    def empty(_like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        if dtype == "bfloat16":
            return numpy.empty(shape, importlib.import_module("ml_dtypes").bfloat16)
        return numpy.empty(shape, dtype)

    return Library(
        numpy.ndarray,
        export=export,
        contiguous=contiguous,
        empty=empty,
        one=lambda like: numpy.ones((), like.dtype),
        namespace=numpy,
    )


def torch_library(torch: Any) -> Library:
    def public_stream(device: int) -> int:
        return int(torch.cuda.current_stream(device).cuda_stream)

    def empty(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        plain = like.conj() if like.is_conj() else like  # or PyTorch would first copy all of it
        return plain.new_empty(size=shape, dtype=dtypes[dtype])

    dtypes = vars(torch)
    return Library(
        torch.Tensor,
        exchange=getattr(torch.Tensor, "__dlpack_c_exchange_api__", None),
        export=torch.utils.dlpack.to_dlpack,
        is_negated=torch.Tensor.is_neg,
        is_conjugated=torch.Tensor.is_conj,
        contiguous=lambda tensor: tensor.clone(memory_format=torch.contiguous_format),
        stream=getattr(torch._C, "_cuda_getCurrentRawStream", public_stream),
        empty=empty,
        one=lambda like: like.new_ones(()),
        namespace=torch,
    )


class CupyStreams:
    """A queue must go before its stream, so CuPy's streams are kept until it has."""

    def __init__(self, cupy: Any) -> None:
        self.cupy = cupy
        self.kept: dict[int, Any] = {0: None}
        self.lock = threading.Lock()

    def current(self, device: int) -> int:
        stream = self.cupy.cuda.get_current_stream(device)
        handle: int = stream.ptr
        if handle not in self.kept:
            with self.lock:
                self.drop_unused()
                self.kept[handle] = stream
        return handle

    def drop_unused(self) -> None:
        only_here = {0: object()}
        for handle in list(self.kept):
            unused = sys.getrefcount(self.kept[handle]) == sys.getrefcount(only_here[0])
            if unused and _native.forget_stream(handle):
                del self.kept[handle]


def cupy_library(cupy: Any) -> Library:
    def contiguous(array: Any) -> Any:
        with array.device:
            return cupy.array(array, order="C")

    def empty(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        with like.device:
            return cupy.empty(shape, dtype)

    def one(like: Any) -> Any:
        with like.device:
            return cupy.ones((), like.dtype)

    return Library(
        cupy.ndarray,
        export=lambda array: array.__dlpack__(stream=-1),  # -1: no stream need wait for another
        contiguous=contiguous,
        stream=CupyStreams(cupy).current,
        empty=empty,
        one=one,
        namespace=cupy,
    )


def standard_library(array: Any) -> Library:
    """JAX, or any other that follows the array API. Its arrays may be immutable, and it names no
    stream, so a call runs on the default stream and waits for its result."""
    namespace = array.__array_namespace__()
    return Library(
        type(array),
        export=lambda array: array.__dlpack__(),
        contiguous=lambda array: namespace.reshape(
            namespace.reshape(array, (-1,), copy=True), array.shape
        ),
        adopt=namespace.from_dlpack,
        one=lambda like: namespace.ones((), dtype=like.dtype, device=like.device),
        namespace=namespace,
    )


KNOWN = {
    "numpy": ("ndarray", numpy_library),
    "torch": ("Tensor", torch_library),
    "cupy": ("ndarray", cupy_library),
}
by_type: dict[type, Library] = {}


def find_library(array: object) -> Library:
    for name, (type_name, describe) in KNOWN.items():
        module = sys.modules.get(name)
        base = getattr(module, type_name, None)
        if base and isinstance(array, base):
            return by_type.get(base) or by_type.setdefault(base, describe(module))
    if hasattr(array, "__dlpack__") and hasattr(array, "__array_namespace__"):
        return standard_library(array)
    raise not_an_array(array)


def not_an_array(thing: object) -> TypeError:
    return TypeError(f"Pumice takes arrays that DLPack can export, and not a {type(thing)}")


def rank_of(array: Any) -> int:
    try:
        rank: int = array.ndim
    except AttributeError:
        raise not_an_array(array) from None
    return rank


def library_of(array: object) -> Library:
    return by_type.get(type(array)) or by_type.setdefault(type(array), find_library(array))


def is_tensor(array: object) -> bool:
    """Whether it is PyTorch's, or stands for one in torch.fx. torch.compile can trace this, and not
    `library_of`."""
    torch = sys.modules.get("torch")
    return torch is not None and (
        isinstance(array, torch.Tensor) or isinstance(array, torch.fx.Proxy)  # noqa: SIM101
    )
