"""Makes Pumice's calls known to PyTorch's autograd, transforms and tracers.

A call takes the first of these ways that fits:

    under torch.func or forward mode   an autograd.Function with rules for both, over the operator
    under a tracer or a dispatch mode  the registered operator
    with a subclass of Tensor          the same
    with a gradient to record          a lean autograd.Function, over the extension
    otherwise                          the extension

The dispatcher costs more than a small call does, so the last two pass it by. If they meet a tensor
without memory, such as one on the meta device, they hand the call to it after all.
"""

import re
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar, cast

import torch
import torch.fx
import torch.utils.dlpack
from torch import Tensor

from pumice._libraries import library_of
from pumice._native import OpaqueArrayError
from pumice.torch._private import (
    HAS_OPERATORS,
    dispatch_modes,
    is_compiling,
    is_in_forward_mode,
    is_in_torch_func,
    is_only_functionalizing,
    may_be_jit_tracing,
)

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = Sequence[Any]

TORCH = library_of(torch.empty(0, device="cpu"))
OPERATORS: Any = torch.library.Library("pumice", "DEF") if HAS_OPERATORS else None
PLAIN = frozenset({Tensor, torch.nn.Parameter, type(None), bool, int, str, tuple, torch.dtype})


def is_traced() -> object:
    return is_compiling() or dispatch_modes() or may_be_jit_tracing()


def is_transformed() -> object:
    return is_in_torch_func() or is_in_forward_mode()


class Gradient(NamedTuple):
    inputs: tuple[str, ...]  # the schema's names for the two or more arguments that may need one
    # Takes autograd's context, all the arguments, and whether each of `inputs` needs a gradient.
    save: Callable[[Any, Arguments, Sequence[bool]], None]
    # From the context, the result's gradient, and whether each of `inputs` is wanted, to theirs.
    backward: Callable[..., tuple[Any, ...]]
    # If the call is linear in each of `inputs`, that gives its forward-mode derivative. This raises
    # an error for arguments with which it is not.
    check_linear: Callable[[Arguments], None] = lambda _: None

    def positions_in(self, schema: str) -> list[int]:
        names = re.findall(r"(\w+)(?:=\w+)?[,)]", schema.partition("->")[0])
        return [names.index(name) for name in self.inputs]

    def by_position(self, ctx: Any, given: Tensor, needs: Sequence[bool], at: list[int]) -> Any:
        """`backward`, for all of a call's arguments."""
        found = dict(zip(at, self.backward(ctx, given, *[needs[n] for n in at]), strict=True))
        return tuple(found.get(position) for position in range(len(needs)))


def function_class(name: str, *methods: Callable[..., Any], **attributes: Any) -> Any:
    attributes |= {method.__name__: staticmethod(method) for method in methods}
    return type(name, (torch.autograd.Function,), attributes)


def lean_apply(node: Any) -> Any:
    """Function's own `apply` only adds torch.func's checks, which double a small call's time."""
    return getattr(super(torch.autograd.Function, node), "apply", node.apply)


def lean_function(function: Callable[..., Any], gradient: Gradient) -> Any:
    """Autograd takes time over each argument, so it is shown only `inputs`, and then a tuple."""
    save, count = gradient.save, len(gradient.inputs)

    def forward(ctx: Any, *shown: Any) -> Any:
        save(ctx, shown[count], ctx.needs_input_grad)
        return function(*shown[count])

    def backward(ctx: Any, given: Tensor) -> Any:
        return *gradient.backward(ctx, given, *ctx.needs_input_grad[:count]), None

    return lean_apply(function_class(function.__name__, forward, backward))


class Context:
    """Stands in for autograd's, when the arguments have been saved in another way."""

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tensors


def transformable_function(name: str, registered: Any, gradient: Gradient, at: list[int]) -> Any:
    """It saves every tensor, because vmap needs the two modes to save the same ones."""

    def forward(*arguments: Any) -> Any:
        return registered(*arguments)

    def setup_context(ctx: Any, inputs: Arguments, output: Tensor) -> None:
        tensors = [value if isinstance(value, Tensor) else None for value in inputs]
        ctx.others = [None if isinstance(value, Tensor) else value for value in inputs]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    def arguments_of(ctx: Any) -> list[Any]:
        pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
        return [other if tensor is None else tensor for tensor, other in pairs]

    def backward(ctx: Any, given: Tensor) -> Any:
        saved = Context()
        gradient.save(saved, arguments_of(ctx), [True] * len(at))
        return gradient.by_position(saved, given, ctx.needs_input_grad, at)

    def jvp(ctx: Any, *tangents: Any) -> Any:
        arguments = arguments_of(ctx)
        gradient.check_linear(arguments)
        terms = [
            apply(*arguments[:position], tangents[position], *arguments[position + 1 :])
            for position in at
            if tangents[position] is not None
        ]
        return sum(terms[1:], terms[0])

    node = function_class(name, forward, setup_context, backward, jvp, generate_vmap_rule=True)

    def apply(*arguments: Any) -> Any:
        if is_compiling():  # which cannot follow a rule for forward mode
            return torch.compiler.disable(apply)(*arguments)
        return (registered if is_only_functionalizing() else node.apply)(*arguments)

    return apply


def register(function: Any, schema: str, fake: Any, gradient: Gradient | None, tags: Any) -> Any:
    name = function.__name__
    OPERATORS.define(name + schema, tags=tags)
    OPERATORS.impl(name, function, "CompositeExplicitAutograd")
    torch.library.register_fake(f"pumice::{name}", fake, lib=OPERATORS)
    if gradient:
        at = gradient.positions_in(schema)
        torch.library.register_autograd(
            f"pumice::{name}",
            lambda ctx, given: gradient.by_position(ctx, given, ctx.needs_input_grad, at),
            setup_context=lambda ctx, inputs, output: gradient.save(
                ctx, inputs, [ctx.needs_input_grad[position] for position in at]
            ),
            lib=OPERATORS,
        )
    return getattr(torch.ops.pumice, name).default


def is_subclass(argument: object) -> bool:
    return isinstance(argument, Tensor) and type(argument) not in PLAIN


def operator(
    schema: str, fake: Callable[..., Any], gradient: Gradient | None = None, tags: Any = ()
) -> Callable[[Function], Function]:
    """Makes a function an operator. `fake` gives tensors shaped like its results."""

    def decorate(function: Function) -> Function:
        registered = register(function, schema, fake, gradient, tags) if OPERATORS else function
        transformable = registered
        if gradient:
            at = gradient.positions_in(schema)
            recorded, inputs_of = lean_function(function, gradient), itemgetter(*at)
            transformable = transformable_function(function.__name__, registered, gradient, at)

        def call(*arguments: Any) -> Any:
            if OPERATORS:
                if is_in_torch_func() or is_in_forward_mode():
                    return transformable(*arguments)
                if is_compiling() or dispatch_modes() or may_be_jit_tracing():
                    return registered(*arguments)
                if not PLAIN.issuperset(map(type, arguments)) and any(map(is_subclass, arguments)):
                    return registered(*arguments)
            try:
                if gradient and torch.is_grad_enabled():
                    inputs = inputs_of(arguments)
                    for one in inputs:
                        if getattr(one, "requires_grad", False):
                            return recorded(*inputs, arguments)
                return function(*arguments)
            except OpaqueArrayError:
                pass
            return registered(*arguments)

        return cast(Function, call)

    return decorate


def composite(schema: str) -> Callable[[Function], Function]:
    """Registers a function that is made of operators, for torch.fx and TorchScript to record whole.

    They cannot follow the Python code that reads its operands' shapes.
    """

    def decorate(function: Function) -> Function:
        if OPERATORS:
            OPERATORS.define(function.__name__ + schema)
            OPERATORS.impl(function.__name__, function, "CompositeImplicitAutograd")
        return function

    return decorate
