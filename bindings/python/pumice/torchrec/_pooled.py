"""FBGEMM's operators on pooled embeddings, in plain PyTorch, with its names and arguments."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pumice.torchrec._jagged import segment_positions

Keys = Sequence[Sequence[str]]
Widths = Sequence[Sequence[int]]


def permute_pooled_embs(
    pooled_embs: Tensor,
    offset_dim_list: Tensor,
    permute_list: Tensor,
    inv_offset_dim_list: Tensor,
    inv_permute_list: Tensor,
) -> Tensor:
    """Moves blocks of columns."""
    if not pooled_embs.numel():
        return pooled_embs.clone()
    starts, widths = offset_dim_list[permute_list], offset_dim_list.diff()[permute_list]
    return pooled_embs.index_select(1, segment_positions(starts, widths, pooled_embs.shape[1]))


def group_index_select_dim0(
    input_group: Sequence[Tensor], indices_group: Sequence[Tensor]
) -> list[Tensor]:
    pairs = zip(input_group, indices_group, strict=True)
    return [rows.index_select(0, indices) for rows, indices in pairs]


def batch_index_select_dim0(
    inputs: Tensor,
    indices: Tensor,
    input_num_indices: Sequence[int],
    input_rows: Sequence[int],
    input_columns: Sequence[int],
    permute_output_dim_0_1: bool = False,
) -> Tensor:
    """Takes rows of matrices that lie one after another, and gives them so or side by side."""
    shapes = list(zip(input_rows, input_columns, strict=True))
    parts = inputs.split([rows * columns for rows, columns in shapes])
    matrices = [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]
    chosen = group_index_select_dim0(matrices, indices.split(list(input_num_indices)))
    if permute_output_dim_0_1:
        return torch.cat(chosen, 1).flatten()
    return torch.cat([rows.flatten() for rows in chosen])


# ---- Regrouping the keys of KeyedTensors ----


def kt_regroup_arguments(embs: Tensor, keys: Keys, lengths: Widths, groups: Keys) -> Any:
    """The plan stays on the CPU, where `permute_multi_embedding` reads it."""
    on_cpu = torch.empty(0, device="cpu")
    return torch.ops.fbgemm.kt_regroup_arguments(on_cpu, keys, lengths, groups)


def permute_multi_embedding(
    pooled_embs: Sequence[Tensor],
    permutes: Tensor,
    in_shapes: Tensor,
    out_shapes: Tensor,
    out_lengths: Sequence[int],
) -> list[Tensor]:
    """The plan has a row for each block of columns, in the order of the outputs."""
    blocks: list[list[Tensor]] = [[] for _ in out_lengths]
    for source, target, start, _, width, _ in permutes.tolist():
        blocks[target].append(pooled_embs[source][:, start : start + width])
    return [torch.cat(group, 1) for group in blocks]


def regroup_keyed_tensor(
    pooled_embs: Sequence[Tensor], keys: Keys, lengths: Widths, groups: Keys
) -> list[Tensor]:
    blocks: dict[str, Tensor] = {}
    for tensor, names, widths in zip(pooled_embs, keys, lengths, strict=True):
        blocks.update(zip(names, tensor.split(list(widths), 1), strict=True))
    return [torch.cat([blocks[name] for name in group], 1) for group in groups]
