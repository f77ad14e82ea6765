"""Embedding bags, with PyTorch's arguments."""

from typing import Any

import pumice
from pumice import _native
from pumice._libraries import Array, is_tensor, library_of, not_an_array, rank_of
from pumice._native import POOLINGS
from pumice._records import new_lookup


def embedding_bag(
    input: Array,
    weight: Array,
    offsets: Array | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Array | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Array:
    """Pools bags of `weight`'s rows, as `torch.nn.functional.embedding_bag` does.

    `input` holds int32 or int64 indices: a bag in each row, or in one axis with `offsets` saying
    where each bag starts. `weight` is float32, float16 or bfloat16, and sums are kept in float32.

    A bad index or offset raises IndexError. On a GPU that comes from a later call, or `check`.
    """
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"`mode` must be sum, mean or max, not {mode!r}")
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise ValueError("max pooling goes with neither `scale_grad_by_freq` nor `sparse`")
    if per_sample_weights is not None and mode != "sum":
        raise NotImplementedError(f"`per_sample_weights` goes with sum pooling only, not {mode}")
    indices: Any = input
    weights: Any = per_sample_weights
    if is_tensor(indices) and indices.is_nested:
        offsets, include_last_offset = indices.offsets(), True
        indices, weights = indices.values(), None if weights is None else weights.values()
    batch = count_bags(indices, offsets, include_last_offset)
    in_pytorch = is_tensor(weight)
    if weights is not None:
        check_weights(indices, weights)
        if in_pytorch:
            weights = pumice.torch._bags.as_float32(weights)
        else:
            namespace = library_of(weight).namespace
            weights = namespace.asarray(weights, dtype=namespace.float32)
    pooling = POOLINGS[mode]
    padding = None if padding_idx is None else padding_row(padding_idx, weight)
    if max_norm is not None:
        renorm(weight, indices, max_norm, norm_type)

    result: Array
    if in_pytorch:
        pool = pumice.torch._bags.sparse_pool(weight) if sparse else pumice.torch._bags.pool
        result = pool(
            scale_grad_by_freq, sparse, weight, indices, offsets, weights, batch, pooling, padding
        )
    else:
        lookup = new_lookup((weight, indices, offsets, weights, batch, pooling, padding))
        result = _native.embed(library_of(weight), lookup)
    return result


def count_bags(indices: Any, offsets: Any, include_last_offset: bool) -> int:
    try:
        rank, offsets_rank = indices.ndim, None if offsets is None else offsets.ndim
    except AttributeError as error:
        raise not_an_array(error.obj) from None
    if rank == 2 and offsets is None:
        bags: int = indices.shape[0]
    elif rank == 1 and offsets_rank == 1:
        bags = offsets.shape[0] - include_last_offset
    else:
        raise ValueError("`input` must have two axes and no `offsets`, or both must have one axis")
    if bags < 0:
        raise ValueError("with `include_last_offset`, `offsets` must have at least one entry")
    return bags


def check_weights(indices: Any, weights: Any) -> None:
    if rank_of(weights) == 0 or weights.shape != indices.shape:
        raise ValueError(
            f"`per_sample_weights` has the shape {tuple(weights.shape)}, "
            f"and `input` {tuple(indices.shape)}"
        )


def padding_row(padding_idx: int, weight: Any) -> int:
    rows: int = weight.shape[0] if rank_of(weight) else 0
    if not -rows <= padding_idx < rows:
        raise ValueError(f"`padding_idx` is {padding_idx}, and `weight` has {rows} rows")
    return padding_idx + rows if padding_idx < 0 else padding_idx


def renorm(table: Any, indices: Any, max_norm: float, norm_type: float) -> None:
    """Scales down the rows in use whose norms are over `max_norm`."""
    if is_tensor(table):
        pumice.torch._bags.renorm(table.detach(), indices, max_norm, norm_type)
    elif library_of(table).adopt:
        raise ValueError(f"`max_norm` changes `weight`, which a {type(table)} may not allow")
    else:
        renorm_rows(library_of(table).namespace, table, indices, max_norm, norm_type)


def renorm_rows(
    namespace: Any, weight: Any, indices: Any, max_norm: float, norm_type: float
) -> None:
    rows = namespace.unique(indices[(indices >= 0) & (indices < len(weight))])
    values = namespace.asarray(weight[rows], dtype=namespace.float32)
    norms = namespace.linalg.norm(values, norm_type, axis=1)
    over = norms > max_norm
    scaled = values[over] * (max_norm / (norms[over] + 1e-7))[:, None]
    weight[rows[over]] = namespace.asarray(scaled, dtype=weight.dtype)
