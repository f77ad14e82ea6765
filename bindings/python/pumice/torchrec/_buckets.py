"""FBGEMM's operator that sends each id to the rank that holds its row, in plain PyTorch.

A rank's share is a bucket. Ids past the end of the table, such as raw hashes, are dealt out by
their remainder, and FBGEMM takes those as unsigned.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pumice.torchrec._jagged import invert_permute

Pair = tuple[Tensor, Tensor]


def unsigned_divide(dividend: Tensor, divisor: Tensor | int) -> Pair:
    """The quotient and the remainder, of int64 values whose bits are taken as unsigned."""
    quotient = ((dividend >> 1) & (2**63 - 1)) // divisor * 2
    remainder = dividend - quotient * divisor
    is_short = remainder >= divisor
    return quotient + is_short, remainder - is_short * divisor


def equal_buckets(ids: Tensor, block_size: Tensor, blocks: Tensor | int, buckets: int) -> Pair:
    """Each id's bucket, and its row there. The table has `blocks` blocks of `block_size` rows."""
    blocks_in_bucket = blocks // buckets
    rows = (block_size * blocks_in_bucket).clamp(min=1)
    is_inside = (ids >= 0) & (ids < block_size * blocks)
    quotient, block = unsigned_divide(ids, blocks)
    bucket = torch.where(is_inside, ids // rows, block // blocks_in_bucket)
    return bucket, torch.where(is_inside, ids % rows, quotient)


def unequal_buckets(
    ids: Tensor, block_size: Tensor, blocks: Tensor | int, bounds: Tensor, feature: Tensor
) -> Pair:
    """The same, where `bounds` has for each feature the first row of each bucket, and the end.
    A block size of 0 means that all ids are raw."""
    buckets, is_raw = bounds.shape[1] - 1, block_size == 0
    by_block, block = unsigned_divide(ids, blocks)
    rows = torch.where(is_raw, block * (bounds[feature, -1] // blocks), ids)
    # One search finds them all, once each feature's bounds are moved past those before it.
    step = bounds.max() + 1
    moved = bounds + step * torch.arange(len(bounds), device=ids.device)[:, None]
    sought = rows.where(rows >= 0, step).minimum(step - 1) + step * feature
    bucket = torch.searchsorted(moved.flatten(), sought, right=True) - 1 - feature * (buckets + 1)
    is_inside = bucket < buckets
    quotient, remainder = unsigned_divide(ids, buckets)
    row = torch.where(is_inside, ids - bounds[feature, bucket], quotient)
    return bucket.where(is_inside, remainder), torch.where(is_raw, by_block, row)


def block_bucketize_sparse_features(
    lengths: Tensor,
    indices: Tensor,
    bucketize_pos: bool,
    sequence: bool,
    block_sizes: Tensor,
    my_size: int,
    weights: Tensor | None = None,
    batch_size_per_feature: Tensor | None = None,
    max_B: int = -1,
    block_bucketize_pos: Sequence[Tensor] | None = None,
    keep_orig_idx: bool = False,
    total_num_blocks: Tensor | None = None,
    keep_orig_idx_per_feature: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None]:
    """Gives the lengths, ids and weights by bucket and then by bag; each id's position in its old
    bag, if `bucketize_pos`; and where each id went, if `sequence`."""
    bags, count = lengths.numel(), indices.numel()
    bag = torch.repeat_interleave(lengths.flatten().long(), output_size=count)
    if batch_size_per_feature is None:
        feature = bag // max(bags // len(block_sizes), 1)
    else:
        feature = torch.searchsorted(batch_size_per_feature.cumsum(0), bag, right=True)

    ids = indices.long() & 0xFFFFFFFF if indices.dtype == torch.int32 else indices
    block_size = block_sizes.long()[feature]
    blocks = my_size if total_num_blocks is None else total_num_blocks.flatten().long()[feature]
    if block_bucketize_pos is None:
        bucket, rows = equal_buckets(ids, block_size, blocks, my_size)
    else:
        bounds = torch.stack(list(block_bucketize_pos)).to(ids.device, torch.int64)
        bucket, rows = unequal_buckets(ids, block_size, blocks, bounds, feature)
    if keep_orig_idx_per_feature is not None:
        rows = ids.where(keep_orig_idx_per_feature[feature], rows)
    elif keep_orig_idx:
        rows = ids

    order = bucket.int().argsort(stable=True)
    ones = lengths.new_ones(()).expand(count)
    new_lengths = lengths.new_zeros(my_size * bags).index_add_(0, bucket * bags + bag, ones)
    positions = None
    if bucketize_pos:
        starts = lengths.flatten().cumsum(0) - lengths.flatten()
        positions = (order - starts[bag[order]]).to(indices.dtype)
    return (
        new_lengths,
        rows[order].to(indices.dtype),
        None if weights is None else weights[order],
        positions,
        invert_permute(order).to(indices.dtype) if sequence else None,
    )
