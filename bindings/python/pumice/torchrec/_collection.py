"""TorchRec's EmbeddingBagCollection for one device, on an EmbeddingStore."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchrec import KeyedTensor
from torchrec.modules.embedding_modules import EmbeddingBagCollectionInterface

from pumice.torch import EmbeddingStore, Table
from pumice.torchrec._options import TYPES, choose
from pumice.torchrec._pooled import batch_index_select_dim0

MODES = {"SUM": "sum", "MEAN": "mean"}


class EmbeddingBagCollection(EmbeddingBagCollectionInterface):
    """Takes a KeyedJaggedTensor, finds the features in it by name, and gives a KeyedTensor.

    The first three arguments, the result and the tables' keys in the state dict are those of
    TorchRec's module. But the tables are updated as `backward()` ends: `embedding_bags` is an
    `EmbeddingStore`, and `options`, such as `optimizer` and `learning_rate`, are for it.
    """

    def __init__(
        self,
        tables: Sequence[Any],
        is_weighted: bool = False,
        device: torch.device | str | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self._configs, self._is_weighted = list(tables), is_weighted
        for name, count in Counter(table.name for table in tables).items():
            if count > 1:
                raise ValueError(f"{count} tables are named `{name}`")
        uses = [(name, table) for table in tables for name in table.feature_names or [table.name]]
        self._features = [name for name, _ in uses]
        readers = Counter(self._features)
        self._keys = [name if readers[name] == 1 else f"{name}@{t.name}" for name, t in uses]
        self._widths = [table.embedding_dim for _, table in uses]
        self.embedding_bags = EmbeddingStore(
            {
                t.name: Table(
                    t.num_embeddings, t.embedding_dim, choose("data_type", t.data_type, TYPES)
                )
                for t in tables
            },
            features=[table.name for _, table in uses],
            mode=[choose("pooling", table.pooling, MODES) for _, table in uses],
            device=device,
            std=0,
            **options,
        )
        self.reset_parameters()

    def embedding_bag_configs(self) -> list[Any]:
        return self._configs

    def is_weighted(self) -> bool:
        return self._is_weighted

    def reset_parameters(self) -> None:
        """Draws each table's values by its configuration's `init_fn`."""
        for table in self._configs:
            table.init_fn(self.embedding_bags.weight(table.name))

    def _positions_in(self, keys: Sequence[str]) -> list[int]:
        positions = {key: position for position, key in enumerate(keys)}
        if missing := [name for name in self._features if name not in positions]:
            raise KeyError(f"the batch lacks the features {missing}. It has {list(keys)}")
        return [positions[name] for name in self._features]

    def _in_own_order(self, features: Any) -> tuple[Any, Tensor | None]:
        """The features that the tables read, and their weights."""
        weights = features.weights() if self._is_weighted else None
        if features.keys() == self._features:
            return features, weights
        order = self._positions_in(features.keys())
        with torch.no_grad():
            ordered = features.permute(order)
        if weights is None or not weights.requires_grad:
            return ordered, None if weights is None else ordered.weights()
        # FBGEMM's gradient of `permute` is only for orders that take each key once.
        parts = weights.split(features.length_per_key())
        return ordered, torch.cat([parts[position] for position in order])

    def forward(self, features: Any) -> Any:
        """With a batch size for each key, the batch's inverse indices give each sample its bag."""
        inverse = features.inverse_indices_or_none()
        features, weights = self._in_own_order(features)
        bags = (features.values(), features.offsets(), weights)
        if inverse is not None:
            sizes, chosen = features.stride_per_key(), inverse[1][self._positions_in(inverse[0])]
            flat, counts = self.embedding_bags(*bags, sizes), [chosen.shape[1]] * len(sizes)
            pooled = batch_index_select_dim0(
                flat, chosen.flatten(), counts, sizes, self._widths, True
            ).view(chosen.shape[1], sum(self._widths))
        elif features.variable_stride_per_key() and len(set(features.stride_per_key())) > 1:
            raise ValueError("the keys' batch sizes differ, so the batch needs `inverse_indices`")
        else:
            pooled = self.embedding_bags(*bags)
        return KeyedTensor(self._keys, self._widths, pooled)
