"""A table's gradient as one of PyTorch's sparse tensors."""

from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pumice.torch._private import at_end_of_task, current_task, is_compiling


def sparse_tensor(rows: Tensor, values: Tensor, table: Tensor, coalesced: bool) -> Any:
    try:  # The public call switches its checks off through a setting that all threads share.
        # It takes the values' type and device. Naming them would double this call's time.
        made = torch.ops.aten._sparse_coo_tensor_unsafe.default(rows, values, [*table.shape])
        return made._coalesced_(coalesced)
    except AttributeError:
        return torch.sparse_coo_tensor(
            rows, values, table.shape, check_invariants=False, is_coalesced=coalesced
        )


def keep_coalesced(table: Tensor, rows: Tensor) -> None:
    """Autograd forgets that a gradient is coalesced as it moves it to `table.grad`, and an
    optimizer would then sort it again. So this marks it anew, when the backward pass has ended."""
    if table.is_leaf and table.grad is None and not is_compiling() and current_task() != -1:
        at_end_of_task(partial(mark_coalesced, table, rows))


def mark_coalesced(table: Tensor, rows: Tensor) -> None:
    """If a hook or another use of the table has changed the gradient's rows, they lie elsewhere."""
    gradient = table.grad
    with suppress(AttributeError):
        if gradient is not None and gradient.is_sparse and gradient._indices().is_set_to(rows):
            gradient._coalesced_(True)
