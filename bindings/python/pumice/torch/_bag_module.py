"""The stand-ins for torch.nn.EmbeddingBag and torch.nn.Embedding.

Users' pickles name this file. TorchScript compiles only the first branch of each `forward`.
"""

import torch
from torch import Tensor

from pumice._bags import embedding_bag
from pumice.torch._functions import embedding
from pumice.torch._stand_in import StandIn


class EmbeddingBag(StandIn, torch.nn.EmbeddingBag):
    """`torch.nn.EmbeddingBag` with Pumice's kernels. Its arguments and its state are the same."""

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        arguments = (
            input,
            self.weight,
            offsets,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.mode,
            self.sparse,
            per_sample_weights,
            self.include_last_offset,
            self.padding_idx,
        )
        if torch.jit.is_scripting():
            return torch.ops.pumice.embedding_bag(*arguments)
        return embedding_bag(*arguments)


class Embedding(StandIn, torch.nn.Embedding):
    """`torch.nn.Embedding` with Pumice's kernels. Its arguments and its state are the same."""

    def forward(self, input: Tensor) -> Tensor:
        arguments = (
            input,
            self.weight,
            self.padding_idx,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.sparse,
        )
        if torch.jit.is_scripting():
            return torch.ops.pumice.embedding(*arguments)
        return embedding(*arguments)
