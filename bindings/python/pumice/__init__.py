"""Embedding bags and matrix products on NumPy, PyTorch, CuPy and JAX arrays, wherever they lie.

The arrays of a call are of one library and on one device, and so is its result.
"""

import importlib
from typing import TYPE_CHECKING, Any

from pumice import _native
from pumice._bags import embedding_bag
from pumice._products import einsum, linear, matmul
from pumice._scaled_products import grouped_matmul, scaled_matmul

if TYPE_CHECKING:
    from pumice import torch as torch

__all__ = [
    "__version__",
    "check",
    "einsum",
    "embedding_bag",
    "grouped_matmul",
    "linear",
    "matmul",
    "scaled_matmul",
]
__version__ = _native.version


def check() -> None:
    """Raises IndexError if a GPU has met a bad index or offset that has not been reported.

    It does not wait for work that is under way, so synchronize first.
    """
    _native.check()


def __getattr__(name: str) -> Any:
    """PyTorch is optional, so `pumice.torch` is imported when it is first used."""
    if name != "torch":
        raise AttributeError(f"module 'pumice' has no attribute {name!r}")
    return importlib.import_module("pumice.torch")
