"""Every private name of TorchRec's that the package uses. `_sharders.py` lists the known versions.

TorchRec has no interface for other tables, so this follows its chain of objects, and replaces each
by a subclass that makes the next:

    sharder -> sharded module -> sharding -> lookup -> kernel -> a group of Pumice's tables

The plan's compute kernels keep their names. With CUSTOMIZED_KERNEL, TorchRec would leave the tables
out of the state dict.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchrec.distributed import batched_embedding_kernel as kernels
from torchrec.distributed import (
    embedding,
    embedding_lookup,
    embeddingbag,
    fp_embeddingbag,
    mc_embedding,
    mc_embeddingbag,
)
from torchrec.distributed.types import ModuleSharder, NoWait, ShardingEnv2D, ShardingType
from torchrec.optim.fused import FusedOptimizerModule
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor

from pumice.torch._private import is_compiling
from pumice.torchrec._dense_tables import DenseTables
from pumice.torchrec._fused_tables import FusedTables
from pumice.torchrec._options import COMPUTE_KERNELS, TYPES, check_table, read_lookup_options
from pumice.torchrec._table_group import Shard, TableGroup

# Where a bag is spread over ranks, a kernel that is told so sums it, and TorchRec divides later.
SPREAD_BAGS = {
    "row_wise": ShardingType.ROW_WISE,
    "table_row_wise": ShardingType.TABLE_ROW_WISE,
    "grid_shard": ShardingType.TABLE_ROW_WISE,
}
# On a single rank, the exchanges of these shardings leave ids and bags as they are.
WHOLE_TABLES = {"table_wise", "data_parallel"}

# ---- Kernels ----


def shards_of(config: Any) -> list[Shard]:
    return [
        Shard(t.name, t.local_rows, t.local_cols, t.num_features(), t.compute_kernel.value)
        for t in config.embedding_tables
    ]


class Kernel:
    group: TableGroup

    def forward(self, features: Any) -> Tensor:
        return self.group.pool(features)


class FusedKernel(Kernel, FusedOptimizerModule):
    named_buffers = kernels.BatchedFusedEmbeddingBag.named_buffers
    named_parameters = kernels.BatchedFusedEmbeddingBag.named_parameters

    def create_tables(self, config: Any, pg: Any, device: Any, mode: str) -> None:
        device = torch.empty(0, device=device or "cpu").device  # which has a GPU's number
        dtype = TYPES[config.data_type.name]
        tables = FusedTables(shards_of(config), mode, dtype, config.fused_params, device)
        self.group = self._emb_module = tables
        weights, state = tables.split_embedding_weights(), tables.get_optimizer_state()
        self._optim = kernels.EmbeddingFusedOptimizer(config, tables, pg)
        self._param_per_table = {}
        for name in tables.tables.tables:
            parameter = torch.nn.Parameter(tables.view(name, "weight"), requires_grad=False)
            parameter._in_backward_optimizers = [
                kernels.EmbeddingFusedOptimizer(config, tables, pg, name, parameter, weights, state)
            ]
            self._param_per_table[name] = parameter
        self.init_parameters()

    @property
    def emb_module(self) -> FusedTables:
        return self._emb_module

    @property
    def fused_optimizer(self) -> Any:
        return self._optim

    def flush(self) -> None:
        self._emb_module.flush()

    def purge(self) -> None:
        self._emb_module.reset_cache_states()


class FusedBags(FusedKernel, kernels.BaseBatchedEmbeddingBag):
    def __init__(self, config: Any, pg: Any, device: Any, sharding_type: Any) -> None:
        kernels.BaseBatchedEmbeddingBag.__init__(self, config, pg, device, sharding_type)
        self.create_tables(config, pg, device, self._pooling.name.lower())


class FusedSequences(FusedKernel, kernels.BaseBatchedEmbedding):
    def __init__(self, config: Any, pg: Any, device: Any) -> None:
        kernels.BaseBatchedEmbedding.__init__(self, config, pg, device)
        self.create_tables(config, pg, device, "none")


class DenseKernel(Kernel):
    """FBGEMM's module still holds the parameter, but is never called."""

    _emb_module: Any

    def adopt_tables(self, config: Any, mode: str) -> None:
        options = read_lookup_options(config.fused_params)
        self.group = DenseTables(shards_of(config), mode, options, self._emb_module.weights)

    def flush(self) -> None:
        self.group.report_bad_ids()


class DenseBags(DenseKernel, kernels.BatchedDenseEmbeddingBag):
    def __init__(self, config: Any, pg: Any, device: Any, sharding_type: Any) -> None:
        super().__init__(config, pg, device, sharding_type)
        self.adopt_tables(config, self._pooling.name.lower())


class DenseSequences(DenseKernel, kernels.BatchedDenseEmbedding):
    def __init__(self, config: Any, pg: Any, device: Any) -> None:
        super().__init__(config, pg, device)
        self.adopt_tables(config, "none")


# ---- Lookups. Later versions pass their hooks one more argument. ----


class BagLookup(embedding_lookup.GroupedPooledEmbeddingsLookup):
    def _create_embedding_kernel(
        self, config: Any, device: Any, pg: Any, sharding_type: Any, env: Any = None
    ) -> Kernel:
        kernel = DenseBags if config.compute_kernel.value == "dense" else FusedBags
        return kernel(config, pg, device, sharding_type)

    def forward(self, sparse_features: Any) -> Any:
        """One plain group needs no split of the features, which may wait for the GPU."""
        if (
            self._feature_splits == [len(sparse_features.keys())]
            and not self.grouped_configs[0].is_weighted
            and not self.grouped_configs[0].has_feature_processor
            and getattr(self, "optim_state_tracker_fn", None) is None
        ):
            (kernel,) = self._emb_modules
            return kernel(sparse_features)
        return super().forward(sparse_features)

    def _forward_with_vbe_merging(self, features_by_group: Any, device: Any) -> Any:
        """Joins the groups' variable batches, rank by rank. From 1.5, TorchRec's own method has
        FBGEMM's kernels write into one output."""
        parts, outputs = [], self._forward(features_by_group)
        for features, kernel, pooled in zip(
            features_by_group, self._emb_modules, outputs, strict=True
        ):
            sizes = torch.tensor(features.stride_per_key_per_rank(), device="cpu")
            widths = torch.tensor(kernel.group.widths, device="cpu")
            parts.append(pooled.split((widths @ sizes).tolist()))
        return torch.cat([part for by_group in zip(*parts, strict=True) for part in by_group])


class SequenceLookup(embedding_lookup.GroupedEmbeddingsLookup):
    def _create_embedding_kernel(
        self, config: Any, pg: Any, device: Any, env: Any = None
    ) -> Kernel:
        if any(shard.compute_kernel == "fused_uvm_caching" for shard in shards_of(config)):
            self._need_prefetch = True
        kernel = DenseSequences if config.compute_kernel.value == "dense" else FusedSequences
        return kernel(config, pg, device)


# ---- Sharded modules ----


def check_tables(sharding_infos: Sequence[Any], env: Any) -> None:
    """Every rank checks every table, so that all of them raise the same error."""
    if isinstance(env, ShardingEnv2D):
        raise NotImplementedError(
            "Pumice has no 2D sharding: DMPCollection averages only FBGEMM's tables"
        )
    for info in sharding_infos:
        table = info.embedding_config
        try:
            check_table(table.data_type, info.param_sharding.compute_kernel, info.fused_params)
        except (NotImplementedError, ValueError) as error:
            raise type(error)(f"table `{table.name}`: {error}") from None


class Ready(NoWait):
    def wait(self) -> Any:
        """TorchRec's own opens a range for the profiler, which takes as long as a launch."""
        return self._obj


class ShardedBags(embeddingbag.ShardedEmbeddingBagCollection):
    def exchanges_nothing(self, features: Any) -> bool:
        """The first batch always goes through TorchRec, which learns the keys' order from it."""
        return (
            self._env.world_size == 1
            and not self._has_uninitialized_input_dist
            and WHOLE_TABLES.issuperset(self._sharding_types)
            and not self._has_mean_pooling_callback
            and type(features) is KeyedJaggedTensor
            and not features.variable_stride_per_key()
            and self.post_lookup_tracker_fn is self.post_odist_tracker_fn is None
            and not is_compiling()
        )

    def forward(self, features: Any) -> Any:
        """Even for one rank, TorchRec prepares an exchange of ids, and waits for the GPU in it."""
        if not self.exchanges_nothing(features):
            return super().forward(features)
        if self._has_features_permute:
            with torch.no_grad():
                features = features.permute(self._features_order, self._features_order_tensor)
        if self._feature_splits == [len(features.keys())]:
            parts = [features]
        else:
            with torch.no_grad():
                parts = features.split(self._feature_splits)
        return embeddingbag.EmbeddingBagCollectionAwaitable(
            [Ready(lookup(part)) for lookup, part in zip(self._lookups, parts, strict=True)],
            embedding_dims=self._embedding_dims,
            embedding_names=self._embedding_names,
        )

    @classmethod
    def create_embedding_bag_sharding(
        cls, sharding_infos: Sequence[Any], env: Any, *arguments: Any, **options: Any
    ) -> Any:
        check_tables(sharding_infos, env)
        sharding = super().create_embedding_bag_sharding(sharding_infos, env, *arguments, **options)
        kind = sharding_infos[0].param_sharding.sharding_type
        by_node = kind in ("table_row_wise", "grid_shard")
        configs = (
            sharding._grouped_embedding_configs_per_rank[sharding._rank]
            if by_node
            else sharding._grouped_embedding_configs
        )
        pg, own_device = env.process_group, sharding._device

        def create_lookup(
            device: Any = None, fused_params: Any = None, feature_processor: Any = None
        ) -> BagLookup:
            return BagLookup(
                configs,
                device or own_device,
                pg,
                feature_processor,
                scale_weight_gradients=kind != "data_parallel",
                sharding_type=SPREAD_BAGS.get(kind),
            )

        sharding.create_lookup = create_lookup
        return sharding

    def update_shards(self, *_arguments: Any, **_options: Any) -> None:
        raise NotImplementedError("Pumice has no `reshard`: load a checkpoint under the new plan")


class ShardedSequences(embedding.ShardedEmbeddingCollection):
    @classmethod
    def create_embedding_sharding(
        cls,
        sharding_type: str,
        sharding_infos: Sequence[Any],
        env: Any,
        *arguments: Any,
        **options: Any,
    ) -> Any:
        check_tables(sharding_infos, env)
        create = super().create_embedding_sharding
        sharding = create(sharding_type, sharding_infos, env, *arguments, **options)
        configs = sharding._grouped_embedding_configs
        pg, own_device = env.process_group, sharding._device

        def create_lookup(
            device: Any = None, fused_params: Any = None, feature_processor: Any = None
        ) -> SequenceLookup:
            return SequenceLookup(configs, pg, device or own_device)

        sharding.create_lookup = create_lookup
        return sharding


# ---- Sharders ----


class Sharder(ModuleSharder):
    """Offers the planner only the compute kernels that Pumice has."""

    def compute_kernels(self, sharding_type: str, compute_device_type: str) -> list[str]:
        offered = super().compute_kernels(sharding_type, compute_device_type)
        return [kernel for kernel in offered if kernel in COMPUTE_KERNELS]


class BagSharder(Sharder, embeddingbag.EmbeddingBagCollectionSharder):
    def shard(
        self, module: Any, params: Any, env: Any, device: Any = None, module_fqn: Any = None
    ) -> ShardedBags:
        codecs = self.qcomm_codecs_registry
        return ShardedBags(module, params, env, self.fused_params, device, codecs, module_fqn)


class SequenceSharder(Sharder, embedding.EmbeddingCollectionSharder):
    def shard(
        self, module: Any, params: Any, env: Any, device: Any = None, module_fqn: Any = None
    ) -> ShardedSequences:
        return ShardedSequences(
            *(module, params, env, self.fused_params, device),
            qcomm_codecs_registry=self.qcomm_codecs_registry,
            use_index_dedup=self._use_index_dedup,
            module_fqn=module_fqn,
        )


class ProcessedBagSharder(Sharder, fp_embeddingbag.FeatureProcessedEmbeddingBagCollectionSharder):
    pass


class RemappedBagSharder(Sharder, mc_embeddingbag.ManagedCollisionEmbeddingBagCollectionSharder):
    pass


class RemappedSequenceSharder(Sharder, mc_embedding.ManagedCollisionEmbeddingCollectionSharder):
    pass
