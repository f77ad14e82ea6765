"""Modules for PyTorch, with autograd, which work under torch.compile and in CUDA graphs."""

from pumice.torch import _bags, _products  # noqa: F401 (the functions send tensors to them)
from pumice.torch._bag_module import EmbeddingBag
from pumice.torch._store import Counters, EmbeddingStore, Table

__all__ = ["Counters", "EmbeddingBag", "EmbeddingStore", "Table"]
