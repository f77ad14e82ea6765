"""The shapes of a store's input and output."""

from collections.abc import Sequence
from typing import Any

from pumice._libraries import rank_of


def count_batch(features: int, indices: Any, offsets: Any, batches: Sequence[int] | None) -> int:
    """Each feature's bags, or 0 if `batches` gives them."""
    rank = rank_of(indices)
    is_flat = offsets is not None and rank == 1 and rank_of(offsets) == 1
    if batches is not None:
        if is_flat and offsets.shape[0] == sum(batches) + 1:
            return 0
        raise ValueError(
            f"`batch_sizes` makes {sum(batches)} bags, so `input` must have one axis, "
            f"and {sum(batches) + 1} `offsets`"
        )
    if offsets is None and rank in (2, 3) and indices.shape[0] == features:
        batch: int = indices.shape[1]
        return batch
    if is_flat:
        bags: int = offsets.shape[0] - 1
        if bags >= 0 and bags % features == 0:
            return bags // features
    raise ValueError(
        f"with {features} features, `input` must be shaped ({features}, batch) or "
        f"({features}, batch, length), or have one axis and {features} * batch + 1 `offsets`"
    )


def flatten_batches(batch_sizes: Sequence[Any], features: int) -> tuple[int, ...]:
    """From a number for each feature, or a list of equally many numbers for each."""
    if not isinstance(batch_sizes, (list, tuple)) or len(batch_sizes) != features:
        raise ValueError(
            f"`batch_sizes` must be a list, with an entry for each of {features} features"
        )
    if not isinstance(batch_sizes[0], (list, tuple)):
        return tuple(batch_sizes)
    if len(set(map(len, batch_sizes))) > 1 or not batch_sizes[0]:
        raise ValueError("`batch_sizes` must have as many numbers for each feature")
    return tuple(size for sizes in batch_sizes for size in sizes)


def flat_size(batches: Sequence[int], widths: Sequence[int]) -> int:
    parts = len(batches) // len(widths)
    return sum(batch * widths[number // parts] for number, batch in enumerate(batches))
