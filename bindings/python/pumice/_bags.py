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
    It may also be float64, which is for checking other results and is not fast.

    A bad index or offset raises IndexError. On a GPU that comes from a later call, or `check`.
    """
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"`mode` must be sum, mean or max, not {mode!r}")
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise ValueError("max pooling goes with neither `scale_grad_by_freq` nor `sparse`")
    if per_sample_weights is not None and mode != "sum":
        raise NotImplementedError(f"`per_sample_weights` goes with sum pooling only, not {mode}")
    result: Array
    if is_tensor(weight):
        result = pumice.torch._functions.embedding_bag(
            input,
            weight,
            offsets,
            max_norm,
            norm_type,
            scale_grad_by_freq,
            mode,
            sparse,
            per_sample_weights,
            include_last_offset,
            padding_idx,
        )
        return result

    batch, library = count_bags(input, offsets, include_last_offset), library_of(weight)
    namespace, weights = library.namespace, per_sample_weights
    if weights is not None:
        check_weights(input, weights)
        weights = namespace.asarray(weights, dtype=sum_type(namespace, weight))
    padding = None if padding_idx is None else padding_row(padding_idx, weight)
    if max_norm is not None:
        if library.adopt:
            raise ValueError(f"`max_norm` changes `weight`, which a {type(weight)} may not allow")
        renorm_rows(namespace, weight, input, max_norm, norm_type)
    fields = (weight, input, offsets, weights, batch, POOLINGS[mode], padding, None)
    result = _native.embed(library, new_lookup(fields))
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


def sum_type(namespace: Any, weight: Any) -> Any:
    """The type in which a table's rows are summed."""
    is_double = weight.dtype in (namespace.float64, ">f8")
    return namespace.float64 if is_double else namespace.float32


def renorm_rows(
    namespace: Any, weight: Any, indices: Any, max_norm: float, norm_type: float
) -> None:
    """Scales down the rows in use whose norms are over `max_norm`."""
    rows = namespace.unique(indices[(indices >= 0) & (indices < len(weight))])
    values = namespace.asarray(weight[rows], dtype=sum_type(namespace, weight))
    norms = namespace.linalg.norm(values, norm_type, axis=1)
    over = norms > max_norm
    scaled = values[over] * (max_norm / (norms[over] + 1e-7))[:, None]
    weight[rows[over]] = namespace.asarray(scaled, dtype=weight.dtype)
