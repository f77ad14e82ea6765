"""The stand-in for torch.nn.Linear. Users' pickles name this file."""

import torch
from torch import Tensor

from pumice.torch._functions import linear
from pumice.torch._stand_in import StandIn


class Linear(StandIn, torch.nn.Linear):
    """`torch.nn.Linear` with Pumice's kernels, and the options of `pumice.matmul`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        allow_tf32: bool = False,
        batch_invariant: bool = False,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self.allow_tf32, self.batch_invariant = allow_tf32, batch_invariant

    def forward(self, input: Tensor) -> Tensor:
        arguments = (input, self.weight, self.bias, self.allow_tf32, self.batch_invariant)
        if torch.jit.is_scripting():
            return torch.ops.pumice.linear(*arguments)
        return linear(*arguments)
