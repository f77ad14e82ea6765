"""Pumice's versions of FBGEMM's operators, beside FBGEMM's own CPU kernels.

On a GPU the call goes through the dispatcher. With FBGEMM's CPU wheel it then reaches Pumice's.
"""

import itertools

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from pumice.torch._private import has_gpu_kernel
from pumice.torchrec import _operators

fbgemm = torch.ops.fbgemm


def numbers(end, *shape, dtype=torch.int32):
    return torch.randint(end, shape, dtype=dtype)


def offsets_of(lengths):
    return fbgemm.asynchronous_complete_cumsum(lengths.flatten())


def jagged(longest, *shape):
    """Lengths, values and weights."""
    lengths = numbers(longest + 1, *shape)
    count = int(lengths.sum())
    return lengths, numbers(1000, count, dtype=torch.int64), torch.rand(count)


def learning(*shape):
    return torch.rand(shape, requires_grad=True)


def cumsums():
    yield from ((numbers(9, n, dtype=t),) for n in (0, 1, 7) for t in (torch.int32, torch.int64))


def permutations(*shape):
    for longest, order in itertools.product((0, 3), ([3, 0, 2, 1], [2, 2, 0, 1, 2], [1])):
        lengths, values, weights = jagged(longest, *shape)
        permute = torch.tensor(order, dtype=torch.int32)
        yield permute, lengths, values
        yield permute, lengths, values, weights, int(lengths[permute].sum())


def expansions():
    lengths, permute = numbers(5, 6), torch.randperm(6).int()
    yield permute, offsets_of(lengths), offsets_of(lengths[permute]), int(lengths.sum())


def paddings():
    outer = numbers(5, 4)
    inner = numbers(4, int(outer.sum()))
    yield learning(int(outer.sum()), 3), [offsets_of(outer)], [3], -1.0
    yield numbers(9, int(outer.sum()), dtype=torch.int64), [offsets_of(outer)], [6]
    yield learning(int(inner.sum()), 2), [offsets_of(outer), offsets_of(inner)], [3, 2], 7.0


def segment_sums():
    bounds = offsets_of(numbers(4, 5))
    yield 1, bounds, torch.rand(int(bounds[-1]))
    yield 2, bounds, numbers(9, 2 * int(bounds[-1]))


def bucketings():
    """Three features and three buckets. Some ids are past the end, and some of those negative."""
    kinds = ("equal", "blocks", "unequal", "raw", "raw and unequal")
    for dtype, kind, varies, keeps in itertools.product(
        (torch.int32, torch.int64), kinds, (False, True), (False, True)
    ):
        lengths, values, weights = jagged(4, 12)
        limits = torch.iinfo(dtype)
        raw = torch.randint(limits.min, limits.max, values.shape)
        ids = raw.where(torch.rand(len(raw)) < 0.3, values % 70).to(dtype)
        block_sizes = torch.tensor([0, 0, 0] if "raw" in kind else [20, 5, 1], dtype=dtype)
        bounds = torch.tensor([[0, 5, 5, 60], [0, 10, 12, 15], [0, 1, 2, 3]], dtype=dtype)
        yield (
            *(lengths.to(dtype), ids, varies, not keeps, block_sizes, 3),
            weights if varies else None,
            torch.tensor([3, 7, 2], dtype=dtype) if varies else None,
            7 if varies else -1,
            list(bounds) if "unequal" in kind else None,
            keeps,
            torch.tensor([3, 6, 12], dtype=dtype) if kind == "blocks" else None,
        )


def column_permutations():
    widths, order = torch.tensor([4, 8, 2, 4]), torch.randperm(4)
    yield learning(3, 18), offsets_of(widths), order, offsets_of(widths[order]), order.argsort()


def selections():
    for side_by_side in (False, True):
        rows = numbers(2, 10, dtype=torch.int64)
        yield learning(3 * 4 + 2 * 8), rows, [5, 5], [3, 2], [4, 8], side_by_side


GROUPING = [["a", "b"], ["c", "d"]], [[2, 4], [8, 1]], [["d", "a"], ["b", "c", "a"]]


def regrouping_plans():
    plan = fbgemm.kt_regroup_arguments(torch.empty(0), *GROUPING)
    yield [learning(3, 6), learning(3, 9)], *plan


SAMPLES = {
    "asynchronous_complete_cumsum": lambda: [*cumsums(), (numbers(9, 3, 4),)],
    "asynchronous_exclusive_cumsum": cumsums,
    "asynchronous_inclusive_cumsum": cumsums,
    "batch_index_select_dim0": selections,
    "block_bucketize_sparse_features": bucketings,
    "expand_into_jagged_permute": expansions,
    "group_index_select_dim0": lambda: [
        ([learning(4, 2), learning(4, 6)], list(numbers(4, 2, 7, dtype=torch.int64)))
    ],
    "invert_permute": lambda: [(torch.randperm(7).int(),)],
    "jagged_2d_to_dense": lambda: [(learning(6, 2), torch.tensor([0, 4, 4, 6]), 3)],
    "jagged_to_padded_dense": paddings,
    "kt_regroup_arguments": lambda: [(torch.empty(0), *GROUPING)],
    "offsets_range": lambda: [(torch.tensor([0, 0, 3, 3, 4, 9]), 9), (torch.tensor([0, 2]), 5)],
    "permute_1D_sparse_data": lambda: permutations(4),
    "permute_2D_sparse_data": lambda: permutations(4, 3),
    "permute_multi_embedding": regrouping_plans,
    "permute_pooled_embs_auto_grad": column_permutations,
    "permute_pooled_embs_auto_grad_split": column_permutations,
    "regroup_keyed_tensor": lambda: [([learning(3, 6), learning(3, 9)], *GROUPING)],
    "segment_sum_csr": segment_sums,
}
ONLY_ON_GPUS = {"jagged_unique_indices", "keyed_jagged_index_select_dim1"}


def our_operator(name, place):
    is_ours = place == "cuda" and _operators.register_if_missing()
    return getattr(fbgemm, name) if is_ours else _operators.KERNELS[name]


def results_and_gradients(operator, arguments, place):
    def moved(tensor):
        return tensor.detach().to(place).requires_grad_(tensor.requires_grad)

    arguments = tree_map_only(torch.Tensor, moved, arguments)
    results = [result for result in tree_leaves(operator(*arguments)) if result is not None]
    inputs = [one for one in tree_leaves(arguments) if getattr(one, "requires_grad", False)]
    if inputs:
        loss = sum((r.flatten() * torch.arange(r.numel(), device=place)).sum() for r in results)
        results += torch.autograd.grad(loss, inputs)
    return tree_map_only(torch.Tensor, torch.Tensor.cpu, results)


@pytest.mark.parametrize("name", sorted(_operators.KERNELS.keys() - ONLY_ON_GPUS))
def test_it_gives_what_fbgemm_does(name, place):
    assert has_gpu_kernel(f"fbgemm::{name}") or not _operators.register_if_missing()
    for seed in range(5):
        torch.manual_seed(seed)
        for arguments in SAMPLES[name]():
            torch.testing.assert_close(
                results_and_gradients(our_operator(name, place), arguments, place),
                results_and_gradients(getattr(fbgemm, name), arguments, "cpu"),
                msg=lambda text, arguments=arguments: f"{text}\n{arguments}",
            )


def test_the_same_samples_of_every_key_are_selected(place):
    torch.manual_seed(0)
    lengths, values, weights = jagged(3, 8)
    arguments = values, lengths, offsets_of(lengths), torch.tensor([3, 0, 3]), 4, weights
    segments = torch.tensor([3, 0, 3, 7, 4, 7], dtype=torch.int32)
    lengths, values, weights = fbgemm.permute_1D_sparse_data(segments, lengths, values, weights)
    operator = our_operator("keyed_jagged_index_select_dim1", place)
    torch.testing.assert_close(
        results_and_gradients(operator, arguments, place), [values, lengths, weights]
    )


def test_each_table_keeps_its_distinct_ids(place):
    """Two features read a table of 10 rows, and a third reads another. Each has two bags."""
    tables, offsets = ([0, 0, 10, 20], [0, 2, 2, 3]), [0, 2, 3, 5, 5, 8, 8]
    arguments = list(map(torch.tensor, (*tables, offsets, [7, 1, 7, 10, 1, 7, 7, 0])))
    results = results_and_gradients(our_operator("jagged_unique_indices", place), arguments, place)
    assert [result.tolist() for result in results] == [
        [1, 1, 1, 0, 1, 1],
        [0, 1, 2, 3, 3, 4, 5],
        [1, 7, 10, 0, 7],
        [1, 0, 1, 2, 0, 4, 4, 3],
    ]
