"""A table's gradient as one of PyTorch's sparse tensors."""

from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pumice.torch._private import at_end_of_task, current_task, is_compiling

NO_ENTRIES = torch.empty(0, device="cpu").to_sparse()


def sparse_tensor(rows: Tensor, values: Tensor, table: Tensor, coalesced: bool) -> Any:
    """The usual call switches its checks off through a setting that all threads share, and ATen's
    own operator takes twice as long as `new`. That takes the values' type and device."""
    try:
        made = NO_ENTRIES.new(rows, values, table.shape)
        return made._coalesced_(True) if coalesced else made
    except (AttributeError, TypeError):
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
