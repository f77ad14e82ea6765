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
    is_compiling = torch.compiler.is_dynamo_compiling
    is_jit_tracing = getattr(torch._C, "_is_tracing", bool)  # torch.jit is on its way out
    dispatch_modes = torch._C._len_torch_dispatch_stack
    is_transforming = torch._C._are_functorch_transforms_active
else:  # before PyTorch 2.4, calls are only eager
    OPERATORS = None
    is_compiling = is_jit_tracing = dispatch_modes = is_transforming = bool


def is_traced() -> object:
    return is_compiling() or dispatch_modes() or is_jit_tracing() or is_transforming()


class Gradient(NamedTuple):
    by: tuple[int, int]  # the positions of the two arguments that may need one
    save: Callable[[Any, tuple[Any, ...]], None]
    backward: Callable[[Any, torch.Tensor], Any]


def recorder(function: Callable[..., Any], gradient: Gradient) -> Any:
    def forward(ctx: Any, *arguments: Any) -> Any:
        gradient.save(ctx, arguments)
        return function(*arguments)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(gradient.backward)}
    node: Any = type(function.__name__, (torch.autograd.Function,), methods)
    # Function's own `apply` only adds torch.func's checks, which double a small call's time.
    return super(torch.autograd.Function, node).apply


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
        registered: Any = register(function, signature, fake, gradient) if OPERATORS else None
        recorded = recorder(function, gradient) if gradient else function
        first, second = gradient.by if gradient else (0, 0)

        def call(*arguments: Any) -> Any:
            if is_traced():
                return registered(*arguments)
            learns = arguments[first].requires_grad or getattr(
                arguments[second], "requires_grad", 0
            )
            return (recorded if learns and torch.is_grad_enabled() else function)(*arguments)

        return cast(Function, call)

    return decorate
