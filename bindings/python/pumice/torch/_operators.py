"""Makes Pumice's calls known to PyTorch's autograd and tracers."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import torch
import torch.utils.dlpack

from pumice._libraries import library_of

Function = TypeVar("Function", bound=Callable[..., Any])

TORCH = library_of(torch.empty(0, device="cpu"))


def private_test(name: str) -> Callable[[], object]:
    """One of PyTorch's private tests for a tracer. If it has gone, a tracer may always be at work,
    and so every call goes through the registered operator, which is slower but right."""
    return getattr(torch._C, name, lambda: True)


if hasattr(getattr(torch, "library", None), "register_fake"):
    OPERATORS: Any = torch.library.Library("pumice", "DEF")
    is_compiling = torch.compiler.is_dynamo_compiling
    has_jit = hasattr(getattr(torch, "jit", None), "trace")  # which is on its way out
    is_jit_tracing = private_test("_is_tracing") if has_jit else bool
    dispatch_modes = private_test("_len_torch_dispatch_stack")
    is_transforming = private_test("_are_functorch_transforms_active")
else:  # before PyTorch 2.4, calls are only eager
    OPERATORS = None
    is_compiling = is_jit_tracing = dispatch_modes = is_transforming = bool


def is_traced() -> object:
    return is_compiling() or dispatch_modes() or is_jit_tracing() or is_transforming()


class Gradient(NamedTuple):
    inputs: tuple[str, str]  # the schema's names for the two arguments that may need one
    save: Callable[[Any, tuple[Any, ...]], None]  # takes autograd's context, and all the arguments
    # From the context, the result's gradient, and whether each of the two is wanted, to the two.
    backward: Callable[[Any, torch.Tensor, bool, bool], tuple[Any, Any]]

    def positions_in(self, schema: str) -> list[int]:
        names = re.findall(r"(\w+)[,)]", schema.partition("->")[0])
        return [names.index(name) for name in self.inputs]


def autograd_function(function: Callable[..., Any], gradient: Gradient) -> Any:
    """Autograd takes time over each argument, so it is shown only the two, and then a tuple."""
    save = gradient.save

    def forward(ctx: Any, _first: Any, _second: Any, arguments: tuple[Any, ...]) -> Any:
        save(ctx, arguments)
        return function(*arguments)

    def backward(ctx: Any, given: torch.Tensor) -> Any:
        return *gradient.backward(ctx, given, *ctx.needs_input_grad[:2]), None

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    node: Any = type(function.__name__, (torch.autograd.Function,), methods)
    # Function's own `apply` only adds torch.func's checks, which double a small call's time.
    return getattr(super(torch.autograd.Function, node), "apply", node.apply)


def register_gradient(name: str, gradient: Gradient, positions: Sequence[int]) -> None:
    def backward(ctx: Any, given: torch.Tensor) -> Any:
        needs = ctx.needs_input_grad
        wanted = [needs[position] for position in positions]
        found = dict(zip(positions, gradient.backward(ctx, given, *wanted), strict=True))
        return tuple(found.get(position) for position in range(len(needs)))

    torch.library.register_autograd(
        f"pumice::{name}",
        backward,
        setup_context=lambda ctx, inputs, output: gradient.save(ctx, inputs),
        lib=OPERATORS,
    )


def register(function: Any, schema: str, fake: Any, gradient: Gradient | None) -> Any:
    name = function.__name__
    OPERATORS.define(name + schema)
    OPERATORS.impl(name, function, "CompositeExplicitAutograd")
    torch.library.register_fake(f"pumice::{name}", fake, lib=OPERATORS)
    if gradient:
        register_gradient(name, gradient, gradient.positions_in(schema))
    return getattr(torch.ops.pumice, name).default


def operator(
    schema: str, fake: Callable[..., Any], gradient: Gradient | None = None
) -> Callable[[Function], Function]:
    """Makes a function an operator. `fake` gives tensors shaped like its results.

    The dispatcher costs more than a small call does, so only a tracer goes through it.
    """

    def decorate(function: Function) -> Function:
        registered: Any = register(function, schema, fake, gradient) if OPERATORS else None
        recorded = autograd_function(function, gradient) if gradient else None
        first, second = gradient.positions_in(schema) if gradient else (0, 0)

        def call(*arguments: Any) -> Any:
            if is_traced():
                return registered(*arguments)
            one, other = arguments[first], arguments[second]
            learns = getattr(one, "requires_grad", 0) or getattr(other, "requires_grad", 0)
            if learns and recorded and torch.is_grad_enabled():
                return recorded(one, other, arguments)
            return function(*arguments)

        return cast(Function, call)

    return decorate
