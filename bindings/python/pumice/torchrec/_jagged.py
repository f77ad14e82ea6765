"""FBGEMM's operators on jagged data, in plain PyTorch. Each has the name and arguments of its own.

Jagged data is a flat array cut into segments. None of these waits for the GPU, unless the size of
its result is not given.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def segment_positions(starts: Tensor, lengths: Tensor, total: int | None) -> Tensor:
    """The position of every element of some segments, one segment after another."""
    shifts = starts - (lengths.cumsum(0) - lengths)
    repeated = shifts.repeat_interleave(lengths, output_size=total)
    return repeated + torch.arange(len(repeated), device=repeated.device)


def gather(values: Tensor | None, positions: Tensor) -> Tensor | None:
    return None if values is None else values.index_select(0, positions)


# ---- Offsets ----


def asynchronous_inclusive_cumsum(t_in: Tensor) -> Tensor:
    return t_in.flatten().cumsum(0, dtype=t_in.dtype).view_as(t_in)


def asynchronous_exclusive_cumsum(t_in: Tensor) -> Tensor:
    return asynchronous_inclusive_cumsum(t_in) - t_in


def asynchronous_complete_cumsum(t_in: Tensor) -> Tensor:
    return torch.nn.functional.pad(t_in, (1, 0)).cumsum(-1, dtype=t_in.dtype)


def offsets_range(offsets: Tensor, range_size: int) -> Tensor:
    positions = torch.arange(range_size, dtype=offsets.dtype, device=offsets.device)
    return positions - offsets[torch.searchsorted(offsets.contiguous(), positions, right=True) - 1]


def segment_sum_csr(batch_size: int, csr_seg: Tensor, values: Tensor) -> Tensor:
    bounds = csr_seg.long() * batch_size
    if not values.numel() or len(bounds) < 2:
        return values.new_zeros(len(bounds) - 1)
    if values.is_floating_point():
        return torch.segment_reduce(values, "sum", offsets=bounds, unsafe=True)
    return asynchronous_complete_cumsum(values)[bounds].diff()


# ---- Permutations ----


def invert_permute(permute: Tensor) -> Tensor:
    positions = torch.arange(len(permute), dtype=permute.dtype, device=permute.device)
    return torch.empty_like(positions).scatter_(0, permute.long(), positions)


def expand_into_jagged_permute(
    permute: Tensor, input_offset: Tensor, output_offset: Tensor, output_size: int
) -> Tensor:
    starts = input_offset[permute]
    return segment_positions(starts, output_offset.diff(), output_size).to(permute.dtype)


def permute_1D_sparse_data(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    permuted_lengths_sum: int | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    starts, permuted = (lengths.cumsum(0) - lengths)[permute], lengths[permute]
    positions = segment_positions(starts, permuted, permuted_lengths_sum)
    return permuted, gather(values, positions), gather(weights, positions)


def permute_2D_sparse_data(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    permuted_lengths_sum: int | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Each row of `lengths` is one segment here."""
    moved = permute_1D_sparse_data(permute, lengths.sum(1), values, weights, permuted_lengths_sum)
    return lengths[permute], *moved[1:]


def keyed_jagged_index_select_dim1(
    values: Tensor,
    lengths: Tensor,
    offsets: Tensor,
    indices: Tensor,
    batch_size: int,
    weights: Tensor | None = None,
    selected_lengths_sum: int | None = None,
) -> list[Tensor]:
    """Takes the same samples of every key."""
    keys = torch.arange(0, len(lengths), max(batch_size, 1), device=lengths.device)
    chosen = (keys[:, None] + indices).flatten()
    positions = segment_positions(offsets[chosen], lengths[chosen], selected_lengths_sum)
    results = (gather(values, positions), lengths[chosen], gather(weights, positions))
    return [result for result in results if result is not None]


def jagged_unique_indices(
    hash_size_cumsum: Tensor, hash_size_offsets: Tensor, offsets: Tensor, indices: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Keeps each table's distinct ids, dealt evenly to its bags. Gives their lengths, offsets and
    values, and where each old id is among them.

    A table's features run from one entry of `hash_size_offsets` to the next. The tables' sizes are
    not used, so that an id past the end of one is not taken for a row of the next.
    """
    bags, features = len(offsets) - 1, len(hash_size_cumsum) - 1
    batch = max(bags // features, 1)
    bag = torch.repeat_interleave(offsets.diff(), output_size=len(indices))
    first_bags = hash_size_offsets * batch
    all_bags = torch.arange(bags, device=indices.device)
    table_of = torch.searchsorted(first_bags, all_bags, right=True) - 1

    order = indices.argsort()
    tables, by_table = table_of[bag[order]].sort(stable=True)
    order = order[by_table]
    is_first = torch.ones_like(order, dtype=torch.bool)
    is_first[1:] = (indices[order].diff() != 0) | (tables.diff() != 0)
    reverse = torch.empty_like(order).scatter_(0, order, is_first.cumsum(0) - 1)

    counts = torch.bincount(tables[is_first], minlength=features)[table_of]
    shares, place = first_bags.diff()[table_of], all_bags - first_bags[table_of]
    lengths = counts // shares + (place < counts % shares)
    return lengths, asynchronous_complete_cumsum(lengths), indices[order[is_first]], reverse


# ---- Padding ----


def jagged_to_padded_dense(
    values: Tensor,
    offsets: Sequence[Tensor],
    max_lengths: Sequence[int],
    padding_value: float = 0.0,
) -> Tensor:
    """Pads the innermost axis first. Its rows are then the values of the next."""
    for bounds, length in zip(reversed(offsets), reversed(max_lengths), strict=True):
        positions = bounds[:-1, None] + torch.arange(length, device=bounds.device)
        padding = values.new_full((1, *values.shape[1:]), padding_value)
        positions = positions.where(positions < bounds[1:, None], len(values))
        values = torch.cat([values, padding])[positions]
    return values


def jagged_2d_to_dense(values: Tensor, offsets: Tensor, max_sequence_length: int) -> Tensor:
    return jagged_to_padded_dense(values, [offsets], [max_sequence_length])
