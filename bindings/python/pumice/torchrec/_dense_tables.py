"""Tables of TorchRec's `dense` kernel, such as replicated ones: a parameter with a gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pumice import _native
from pumice._native import OPTIMIZERS
from pumice._records import ArrayTable, Lookup, Update
from pumice.torch._operators import TORCH
from pumice.torchrec._options import LookupOptions
from pumice.torchrec._table_group import Shard, TableGroup

ADD_GRADIENT = Update(OPTIMIZERS["sgd"], learning_rate=-1.0)


class DenseTables(TableGroup):
    """The parameter has the tables one after another."""

    def __init__(
        self, shards: Sequence[Shard], mode: str, options: LookupOptions, parameter: Tensor
    ) -> None:
        super().__init__(shards, mode, options, parameter.device)
        self.anchor = parameter
        self.sizes = [shard.rows * shard.columns for shard in shards]

    def tables_in(self, flat: Tensor) -> list[ArrayTable]:
        tables = []
        for shard, part in zip(self.shards, flat.split(self.sizes), strict=True):
            table = ArrayTable(part.view(shard.rows, shard.columns), shard.columns, 0, None)
            tables += [table] * shard.features
        return tables

    def rows_to_read(self) -> Any:
        return self.tables_in(self.anchor.detach())

    def backward(self, lookup: Lookup, gradient: Tensor, weight_gradients: Tensor | None) -> Tensor:
        """A step of SGD at a rate of -1, on tables of zeros, leaves the gradient in them."""
        dense = torch.zeros_like(self.anchor)
        if gradient.numel():
            if weight_gradients is not None and weight_gradients.numel():
                _native.backward(TORCH, lookup, gradient, weight_gradients=weight_gradients)
            zeros = lookup._replace(tables=self.tables_in(dense))
            _native.backward(TORCH, zeros, gradient, ADD_GRADIENT)
        return dense
