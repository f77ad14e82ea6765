"""Makes Pumice's calls known to PyTorch's autograd and tracers."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import torch
import torch.utils.dlpack

from pumice._libraries import library_of

Function = TypeVar("Function", bound=Callable[..., Any])

TORCH = library_of(torch.empty(0, device="cpu"))

if hasattr(getattr(torch, "library", None), "register_fake"):
    OPERATORS: Any = torch.library.Library("pumice", "DEF")
    is_compiling = torch.compiler.is_compiling
    is_jit_tracing, dispatch_modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack
else:  # before PyTorch 2.4, calls are only eager
    OPERATORS = None
    is_compiling = is_jit_tracing = dispatch_modes = bool


def is_traced() -> bool:
    return bool(is_compiling() or is_jit_tracing() or dispatch_modes())


class Gradient(NamedTuple):
    by: tuple[int, int]  # the positions of the two arguments that may need one
    save: Callable[[Any, tuple[Any, ...]], None]
    backward: Callable[[Any, torch.Tensor], Any]


def with_autograd(function: Callable[..., Any], gradient: Gradient) -> Callable[..., Any]:
    def forward(ctx: Any, *arguments: Any) -> Any:
        gradient.save(ctx, arguments)
        return function(*arguments)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(gradient.backward)}
    recorded: Any = type(function.__name__, (torch.autograd.Function,), methods)
    first, second = gradient.by

    def call(*arguments: Any) -> Any:
        wanted = arguments[first].requires_grad or getattr(
            arguments[second], "requires_grad", False
        )
        return (recorded.apply if wanted and torch.is_grad_enabled() else function)(*arguments)

    return call


def register(function: Any, signature: str, fake: Any, gradient: Gradient | None) -> Any:
    name = function.__name__
    OPERATORS.define(name + signature)
    OPERATORS.impl(name, function, "CompositeExplicitAutograd")
    torch.library.register_fake(f"pumice::{name}", fake, lib=OPERATORS)
    if gradient:
        torch.library.register_autograd(
            f"pumice::{name}",
            gradient.backward,
            setup_context=lambda ctx, inputs, output: gradient.save(ctx, inputs),
            lib=OPERATORS,
        )
    return getattr(torch.ops.pumice, name).default


def operator(
    signature: str, fake: Callable[..., Any], gradient: Gradient | None = None
) -> Callable[[Function], Function]:
    """Makes a function an operator. `fake` gives tensors shaped like its results.

    The dispatcher costs more than a small call does, so only a tracer goes through it.
    """

    def decorate(function: Function) -> Function:
        eager = with_autograd(function, gradient) if gradient else function
        registered = register(function, signature, fake, gradient) if OPERATORS else eager

        def call(*arguments: Any) -> Any:
            return (registered if is_traced() else eager)(*arguments)

        return cast(Function, call)

    return decorate


def plain(tensor: Any) -> Any:
    """DLPack cannot say that a view is negated, as the imaginary part of a conjugate is."""
    return tensor.resolve_neg() if isinstance(tensor, torch.Tensor) and tensor.is_neg() else tensor
