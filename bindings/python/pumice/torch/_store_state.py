"""Loading a state dict into a store's tables, and finding their tensors by attribute."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from pumice.torch._tables import Tables


def is_to_be_quantized(tables: Tables, key: str, value: Tensor) -> bool:
    name, _, part = key.rpartition(".")
    return part == "weight" and bool(tables.tables[name].quantization) and value.is_floating_point()


def misfits(tables: Tables, state: Mapping[str, Any]) -> list[str]:
    """A message for each of `state`'s tensors that cannot take the place of the store's."""
    messages = []
    for key, value in state.items():
        if not isinstance(value, Tensor):
            messages.append(f"{key} is a {type(value)}, not a tensor")
            continue
        shape = tuple(tables.tensors[key].shape)
        if is_to_be_quantized(tables, key, value):
            shape = shape[0], tables.tables[key.rpartition(".")[0]].columns
        elif value.is_floating_point() != tables.tensors[key].is_floating_point():
            messages.append(f"{key} is {value.dtype}, not {tables.tensors[key].dtype}")
        if tuple(value.shape) != shape:
            messages.append(f"{key} has the shape {tuple(value.shape)}, not {shape}")
    return messages


def load(tables: Tables, state: Mapping[str, Tensor]) -> None:
    """A table that comes without its optimizer's state, as from PyTorch, starts that afresh."""
    tables.evict()
    for key, tensor in tables.tensors.items():
        name, _, part = key.rpartition(".")
        if key not in state:
            if part != "random_state" and f"{name}.weight" in state:
                tensor.zero_()
        elif is_to_be_quantized(tables, key, state[key]):
            tables.fill(name, state[key].detach().__getitem__)
        else:
            tensor.copy_(state[key].detach())


def find_path(tables: Tables, path: str) -> Any:
    """The tensor with that key, a step on the way to one, or None."""
    if path in tables.tensors:
        tables.evict()
        return tables.hand_out(path)
    is_on_the_way = path in tables.tables or any(
        name.startswith(f"{path}.") for name in tables.tables
    )
    return Path(tables, path) if is_on_the_way else None


class Path:
    """Makes `store.users.weight` the state dict's "users.weight", as utilities expect."""

    def __init__(self, tables: Tables, path: str) -> None:
        vars(self).update(_tables=tables, _path=path)

    def __getattr__(self, name: str) -> Any:
        found = find_path(self._tables, f"{self._path}.{name}") if vars(self) else None
        if found is None:
            raise AttributeError(f"a store's table has no {name!r}")
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a store's `{name}` cannot be replaced: write to it with `copy_`")
