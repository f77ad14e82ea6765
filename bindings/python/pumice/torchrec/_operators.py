"""Gives FBGEMM's small operators GPU kernels in plain PyTorch, where its own build has none.

TorchRec calls these to prepare and exchange batches, whoever holds the tables. With them, FBGEMM's
CPU wheel is enough on any card that PyTorch runs on.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torchrec  # noqa: F401 (it loads FBGEMM, which defines the operators)

from pumice.torch._private import has_gpu_kernel
from pumice.torchrec import _buckets, _jagged, _pooled

FUNCTIONS: tuple[Callable[..., Any], ...] = (
    _buckets.block_bucketize_sparse_features,
    _jagged.asynchronous_complete_cumsum,
    _jagged.asynchronous_exclusive_cumsum,
    _jagged.asynchronous_inclusive_cumsum,
    _jagged.expand_into_jagged_permute,
    _jagged.invert_permute,
    _jagged.jagged_2d_to_dense,
    _jagged.jagged_to_padded_dense,
    _jagged.jagged_unique_indices,
    _jagged.keyed_jagged_index_select_dim1,
    _jagged.offsets_range,
    _jagged.permute_1D_sparse_data,
    _jagged.permute_2D_sparse_data,
    _jagged.segment_sum_csr,
    _pooled.batch_index_select_dim0,
    _pooled.group_index_select_dim0,
    _pooled.kt_regroup_arguments,
    _pooled.permute_multi_embedding,
    _pooled.regroup_keyed_tensor,
)
KERNELS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in FUNCTIONS},
    "permute_pooled_embs_auto_grad": _pooled.permute_pooled_embs,
    "permute_pooled_embs_auto_grad_split": _pooled.permute_pooled_embs,
}


@functools.cache
def register_if_missing() -> Any:
    """Gives the registrations, which last as long as the cache keeps them."""
    if has_gpu_kernel("fbgemm::asynchronous_complete_cumsum"):
        return None
    library = torch.library.Library("fbgemm", "IMPL")
    for name, kernel in KERNELS.items():
        # Above autograd, a kernel gets its gradient from the operations that it calls.
        for key in ("CUDA", "AutogradCUDA") if hasattr(torch.ops.fbgemm, name) else ():
            library.impl(name, kernel, key)
    return library
