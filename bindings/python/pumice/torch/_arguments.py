"""Walking the arguments of PyTorch's calls, as `__torch_function__` and hooks must."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from torch import Tensor

METADATA = {
    *("dim", "element_size", "is_complex", "is_contiguous", "is_floating_point", "numel"),
    *("requires_grad_", "size", "stride", "detach_", "__hash__", "__len__", "__set__"),
}
VIEWS = {"data", "H", "T", "mH", "mT", "real"}  # the properties that give a tensor's values


def name_of(function: Any) -> str:
    """A property goes by its own name."""
    name = getattr(function, "__name__", "")
    return getattr(function.__self__, "__name__", "") if name == "__get__" else name


def is_about_metadata(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    return name_of(function) not in VIEWS if name == "__get__" else name in METADATA


def on_plain_tensors(function: Any, args: Any, kwargs: Any) -> Any:
    """Calls a function as if no argument were of a subclass."""
    return Tensor.__torch_function__(function, (), args, kwargs)


def replace_all(kind: type, replace: Callable[[Any], Any], value: Any) -> Any:
    """Replaces each instance of `kind`, inside lists, tuples and dicts too."""
    if isinstance(value, kind):
        return replace(value)
    if type(value) in (list, tuple):
        return type(value)(replace_all(kind, replace, item) for item in value)
    if type(value) is dict:
        return {key: replace_all(kind, replace, item) for key, item in value.items()}
    return value


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Those in any nest of collections and dataclasses."""
    if isinstance(value, Tensor):
        yield value
    elif is_dataclass(value):
        yield from tensors_in([getattr(value, field.name) for field in fields(value)])
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def before_backward(value: Any, hook: Callable[[Tensor], None]) -> None:
    """Has `hook` called when a backward pass reaches a tensor in `value`."""
    for tensor in tensors_in(value):
        if tensor.requires_grad:
            tensor.register_hook(hook)
