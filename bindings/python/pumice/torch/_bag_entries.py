"""A sparse gradient with an entry for each index, as PyTorch's own has.

Its size is known on the host, so it is made without waiting for the GPU to count rows. It checks no
index. Instead it waits for the lookup, which has checked them all, and is usually long over.
"""

import torch
from torch import Tensor

from pumice import _native
from pumice._native import POOLINGS
from pumice._records import Lookup
from pumice.torch._operators import TORCH

MEAN = POOLINGS["mean"]

# From 128 MiB on, entries are summed by row: an optimizer would take long over so many.
MOST_VALUES = 2**25

# For a lookup that has been enqueued: a mark that follows it and, if the offsets say where the last
# bag ends, a copy of that on the host.
Receipt = tuple[object, Tensor | None]


def would_wait(result: Tensor) -> bool:
    """On the CPU, summing by row needs no wait."""
    return bool(result.is_cuda)


def receipt_for(result: Tensor, lookup: Lookup) -> Receipt | None:
    """None if the gradient is to be summed by row.

    Padding can have no entry, and 16-bit entries would be summed in their own type.
    """
    _, indices, offsets, _, batch, _, padding, _ = lookup
    if padding is not None or result.dtype != torch.float32 or not would_wait(result):
        return None
    if not batch or not 0 < indices.numel() * result.shape[1] < MOST_VALUES:
        return None
    end = None
    if offsets is not None and offsets.shape[0] > batch:
        if result.is_cuda and torch.cuda.is_current_stream_capturing():
            return None
        end = offsets[-1].to("cpu", non_blocking=True, copy=True)
    mark = _native.mark(TORCH, indices)
    return None if mark is None else (mark, end)


def bag_of_each(indices: Tensor, offsets: Tensor | None, batch: int) -> Tensor:
    """Each is a bag's number, whatever the offsets hold."""
    count = indices.numel()
    positions = torch.arange(count, device=indices.device)
    if offsets is not None:
        return torch.searchsorted(offsets[1:batch].contiguous(), positions, right=True)
    return positions // (count // batch)


def bag_sizes(indices: Tensor, offsets: Tensor | None, batch: int) -> Tensor | int:
    if offsets is None:
        return indices.numel() // batch
    return offsets[:batch].diff(append=offsets.new_full((1,), indices.numel()))[:, None]


def list_entries(
    gradient: Tensor, lookup: Lookup, receipt: Receipt
) -> tuple[Tensor, Tensor] | None:
    """Their rows and their values, or None if some index may be bad or lies in no bag."""
    table, indices, offsets, weights, _, pooling, _, _ = lookup
    mark, end = receipt
    batch, count = gradient.shape[0], indices.numel()
    if not _native.was_clean(mark) or (end is not None and int(end) != count):
        return None
    if pooling == MEAN:
        gradient = gradient / bag_sizes(indices, offsets, batch)
    if offsets is None and count == batch:
        values = gradient.clone(memory_format=torch.contiguous_format)
    else:
        values = gradient.index_select(0, bag_of_each(indices, offsets, batch))
    if weights is not None:
        values *= weights.reshape(-1, 1)
    # The rows are a copy, and one that no optimizer can follow out of the table.
    rows = indices.reshape(1, -1).clamp(0, table.shape[0] - 1)
    return rows if rows.dtype == torch.int64 else rows.long(), values
