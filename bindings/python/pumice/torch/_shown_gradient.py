"""What PyTorch's utilities find as the `grad` of a store's parameter, under a StoreOptimizer."""

from typing import Any

import torch
from torch import Tensor

from pumice.torch._arguments import (
    is_about_metadata,
    name_of,
    on_plain_tensors,
    replace_all,
    tensors_in,
)
from pumice.torch._private import version_of
from pumice.torch._row_gradient import RowGradient

NORMS = {"norm", "linalg_norm", "linalg_vector_norm", "_foreach_norm"}
# These leave a zero as it is, so they can be applied to the entries alone.
SCALINGS = {"mul_", "div_", "true_divide_", "neg_", "nan_to_num_"}
CLAMPS = {"clamp_", "clip_", "clamp_min_", "clamp_max_"}
UNSCALING = "_amp_foreach_non_finite_check_and_unscale_"


class ShownGradient(Tensor):
    """One number that stands for the gradient of all the tables.

    Taking its norm, scaling, clamping and zeroing it do that to the tables' gradient. That is all
    that gradient clipping, GradScaler and `zero_grad` do. Any other reader gets the 2-norm, and any
    other writer an error.
    """

    rows: RowGradient
    parameter: Tensor
    version: int  # the parameter's, when this was made
    is_applied: bool
    is_unscaled: Tensor | None

    @staticmethod
    def show(rows: RowGradient, parameter: Tensor) -> "ShownGradient":
        shown: ShownGradient = rows.entries.values.new_zeros(parameter.shape).as_subclass(
            ShownGradient
        )
        shown.rows, shown.parameter, shown.version = rows, parameter, version_of(parameter)
        shown.is_applied, shown.is_unscaled = False, None
        parameter.grad = shown
        return shown

    def is_owed(self) -> bool:
        """Whether another optimizer, which was given the parameter too, has taken a step that the
        tables have not. That optimizer's `zero_grad` must not cost them theirs."""
        return not self.is_applied and version_of(self.parameter) != self.version

    def clear(self) -> Tensor:
        if not self.is_owed():
            self.rows.replace(self.rows.allocate(0), is_coalesced=True)
        return self.rows.entries.values.new_zeros(1)

    def unscale(self, found_inf: Tensor, inverse: Tensor) -> None:
        """GradScaler comes once for each optimizer that has the parameter, and with a factor of 1
        when it only looks for overflow."""
        if self.is_unscaled is None:
            self.is_unscaled = torch.zeros_like(inverse, dtype=torch.bool)
        factor = inverse.masked_fill(self.is_unscaled, 1)
        getattr(torch, UNSCALING)([self.rows.values()], found_inf, factor)
        self.is_unscaled |= inverse != 1

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = name_of(function), kwargs or {}
        operation = name.removeprefix("_foreach_")
        if is_about_metadata(function):
            return on_plain_tensors(function, args, kwargs)
        if name in ("data", "detach"):
            return args[0]
        if name == UNSCALING:
            for one in args[0]:
                if isinstance(one, cls):
                    one.unscale(*args[1:])
            others = [one for one in args[0] if not isinstance(one, cls)]
            return function(others, *args[1:]) if others else None

        written = [kwargs.get("out"), *(args[:1] if writes(function, name) else ())]
        if name in NORMS:
            return call_with(lambda shown: shown.rows.values(), function, args, kwargs)
        if not any(isinstance(one, cls) for one in tensors_in(written)):
            return call_with(norm_of, function, args, kwargs)
        if operation == "zero_":
            call_with(cls.clear, function, args, kwargs)
        elif operation in SCALINGS | CLAMPS:
            call_with(lambda shown: shown.rows.values(), function, args, kwargs)
        else:
            raise NotImplementedError(
                f"`{name}` cannot be applied to the gradient of an EmbeddingStore, which can only "
                "be scaled, clamped and zeroed. Leave the store's parameter to its StoreOptimizer"
            )
        return args[0]


def writes(function: Any, name: str) -> bool:
    """Whether a function changes its first argument."""
    is_collective = str(getattr(function, "__module__", "")).startswith("torch.distributed")
    return is_collective or name == "__setitem__" or (name.endswith("_") and name[-2] != "_")


def norm_of(shown: ShownGradient) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(shown.rows.values())
    return norm.reshape(shown.shape)


def call_with(replace: Any, function: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = replace_all(ShownGradient, replace, (args, kwargs))
    return function(*args, **kwargs)
