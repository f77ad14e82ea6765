"""The stand-ins for torch.nn.EmbeddingBag and torch.nn.Embedding.

Users' pickles name this file. TorchScript compiles only the branches for `is_scripting`.
"""

import torch
from torch import Tensor

from pumice._bags import embedding_bag
from pumice.torch._functions import embedding
from pumice.torch._sparse_bags import sparse_bags
from pumice.torch._stand_in import StandIn


class EmbeddingBag(StandIn, torch.nn.EmbeddingBag):
    """`torch.nn.EmbeddingBag` with Pumice's kernels. Its arguments and its state are the same."""

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only this whole test
            if self.sparse and per_sample_weights is None:
                pooled = sparse_bags(self, input, offsets)
                if pooled is not None:
                    return pooled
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
