"""The private names of PyTorch's that the package uses.

PyTorch has no public way to ask whether a tracer is at work, or what autograd's engine is doing.
Where a later version lacks a name, the package takes a slower way, or fails by that name.
"""

import inspect
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.autograd import forward_ad

HAS_OPERATORS = hasattr(getattr(torch, "library", None), "register_fake")  # from PyTorch 2.4


def private_test(name: str) -> Callable[[], Any]:
    """If a test for a tracer has gone, one may always be at work. Then every call goes through the
    registered operator, which is slower but right."""
    return getattr(torch._C, name, lambda: True) if HAS_OPERATORS else bool


has_jit = hasattr(getattr(torch, "jit", None), "trace")  # which is on its way out
is_compiling: Callable[[], Any] = torch.compiler.is_dynamo_compiling if HAS_OPERATORS else bool
is_jit_tracing: Callable[[], Any] = torch.jit.is_tracing if has_jit else bool
may_be_jit_tracing = private_test("_is_tracing") if has_jit else bool  # which is quicker
dispatch_modes = private_test("_len_torch_dispatch_stack")
is_in_torch_func = private_test("_are_functorch_transforms_active")
may_autocast: Callable[[], Any] = getattr(torch._C, "_is_any_autocast_enabled", lambda: True)


def is_in_forward_mode() -> bool:
    return getattr(forward_ad, "_current_level", 0) >= 0


def is_only_functionalizing() -> bool:
    """Of torch.func's transforms, this one takes an operator and no autograd.Function."""
    transforms: Any = getattr(torch._C._functorch, "get_interpreter_stack", list)() or ()
    return {transform.key().name for transform in transforms} == {"Functionalize"}


KNOWS_EXPORTING = HAS_OPERATORS and hasattr(torch.compiler, "_is_exporting_flag")  # from 2.7


def is_exporting() -> Any:
    """Some versions of torch.compile answer `torch.compiler.is_exporting()` with True."""
    return KNOWS_EXPORTING and torch.compiler._is_exporting_flag


def autocast_type(device: str) -> torch.dtype | None:
    """None if autocast is off for that kind of device."""
    if device not in ("cpu", "cuda"):
        return None
    if HAS_OPERATORS:
        return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    if device == "cpu":
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None


# ---- Autograd's engine ----

# Before PyTorch 2.0 it could not be asked. Then every backward pass trains, and none is in another.
ANSWERS = HAS_OPERATORS or hasattr(torch._C, "_current_autograd_node")
current_task: Callable[[], int] = torch._C._current_graph_task_id if ANSWERS else lambda: -1
at_end_of_task = torch.autograd.Variable._execution_engine.queue_callback


def is_wanted(leaf: torch.Tensor) -> bool | None:
    """In a node's backward pass: whether this pass accumulates into `leaf`, one of its inputs.

    None if torch.autograd.grad is to return its gradient, or if it is no input of the node.
    """
    if not ANSWERS:
        return True
    for node, _ in getattr(torch._C._current_autograd_node(), "next_functions", ()):
        if getattr(node, "variable", None) is leaf:
            try:
                return bool(torch._C._will_engine_execute_node(node))
            except RuntimeError:
                break
    return None


def version_of(tensor: torch.Tensor) -> int:
    """How often it has been written to."""
    return 0 if tensor.is_inference() else int(tensor._version)


# ---- Utilities that have no hook ----


def find_caller(function: str) -> FrameType | None:
    """The innermost running call of the function with that name."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != function:
        frame = frame.f_back
    return frame


def quantization_choices() -> Any:
    """While torch.ao.quantization marks modules: the user's `qconfig` for each type and name."""
    frame = find_caller("_propagate_qconfig_helper")
    return frame and frame.f_locals.get("qconfig_dict")


def is_setting_state_dict() -> bool:
    """Whether torch.distributed.checkpoint's `set_model_state_dict` is at work."""
    return find_caller("_load_model_state_dict") is not None


def has_gpu_kernel(operator: str) -> bool:
    """Whether the dispatcher has one for such a name as "aten::add"."""
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(operator, "CUDA"))


def is_joining(wrapper: Any) -> bool:
    """Whether a DistributedDataParallel is in `join()`."""
    return bool(getattr(getattr(wrapper, "_join_config", None), "enable", False))
