"""Modules for PyTorch, with autograd, which work under torch.compile and in CUDA graphs."""

from pumice.torch import _functions, _products  # noqa: F401 (the functions send tensors to them)
from pumice.torch._bag_module import Embedding, EmbeddingBag
from pumice.torch._linear_module import Linear
from pumice.torch._optimizer import StoreOptimizer
from pumice.torch._store import EmbeddingStore
from pumice.torch._tables import Counters, Table
from pumice.torch._wrappers import tables_as_parameters

__all__ = [
    "Counters",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingStore",
    "Linear",
    "StoreOptimizer",
    "Table",
    "tables_as_parameters",
]
