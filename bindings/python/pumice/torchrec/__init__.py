"""Pumice's tables under TorchRec, which keeps its planner, exchanges, pipelines and checkpoints.

Where FBGEMM has no code for the GPU, importing this registers the operators that TorchRec needs.
"""

from pumice.torchrec import _operators
from pumice.torchrec._collection import EmbeddingBagCollection
from pumice.torchrec._sharders import sharders

__all__ = ["EmbeddingBagCollection", "sharders"]

_operators.register_if_missing()
