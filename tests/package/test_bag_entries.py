"""Sparse gradients with an entry for each index, as a GPU makes them."""

import contextlib

import numpy as np
import pytest
import torch
from arrays import tensor_like, to_numpy
from hypothesis import given
from hypothesis import strategies as st
from test_bags import ARRAYS, assert_rounded, calls, converted

import pumice
from pumice.torch import Embedding, EmbeddingBag, _bag_entries


@pytest.fixture(autouse=True, scope="module")
def cpu_acts_as_a_gpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_bag_entries, "would_wait", lambda _: True)
        yield


def rows_of(gradient):
    return gradient._indices()[0].tolist()


@given(calls(types=[np.float32]), st.sampled_from(["sum", "mean"]), st.booleans())
def test_they_add_up_to_the_dense_gradient(place, call, mode, by_frequency):
    call |= {"mode": "sum" if "per_sample_weights" in call else mode, "padding_idx": None}
    arguments = converted(call, lambda array: tensor_like(array, place))
    inputs = [arguments[name].requires_grad_() for name in ARRAYS[1::2] if name in call]
    found = []
    for sparse in (True, False):
        result = pumice.embedding_bag(**arguments, scale_grad_by_freq=by_frequency, sparse=sparse)
        outer = torch.arange(result.numel()).reshape(result.shape[::-1]).T % 5
        found.append(torch.autograd.grad(result, inputs, outer.to(result)))
    assert rows_of(found[0][0]) == call["input"].flatten().tolist()
    for ours, expected in zip(*found, strict=True):
        assert_rounded(to_numpy(ours.to_dense()), expected)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(
    "optimizer", [torch.optim.SGD, torch.optim.SparseAdam, torch.optim.Adagrad]
)
@pytest.mark.parametrize("kind", [Embedding, EmbeddingBag])
def test_optimizers_move_the_table_as_they_move_pytorchs(place, kind, optimizer):
    first, tables = torch.linspace(1, 2, 24, device=place).view(8, 3), []
    for module_kind in (kind, getattr(torch.nn, kind.__name__)):
        module = module_kind.from_pretrained(first.clone(), freeze=False, sparse=True)
        steps = optimizer(module.parameters(), 0.1)
        for indices in ([[0, 7], [7, 2]], [[3, 3], [2, 5]]):
            module(torch.tensor(indices, device=place)).square().sum().backward()
            steps.step()
            steps.zero_grad()
        tables.append(module.weight)
    torch.testing.assert_close(*tables)


def test_they_share_no_memory_with_the_caller(place):
    module, indices = Embedding(4, 2, sparse=True, device=place), torch.tensor([3, 1], device=place)
    outer = torch.ones(2, 2, device=place)
    module(indices).backward(outer)
    indices.zero_()
    outer.zero_()
    assert module.weight.grad.to_dense()[:, 0].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("options", "end", "rows"),
    [
        ({}, 4, [3, 1, 3, 2]),
        ({}, 3, [1, 3]),
        ({"padding_idx": 1}, 4, [2, 3]),
        ({"dtype": torch.bfloat16}, 4, [1, 2, 3]),
    ],
)
def test_only_rows_in_use_have_entries(place, options, end, rows):
    module = EmbeddingBag(4, 2, sparse=True, include_last_offset=True, device=place, **options)
    bags = torch.tensor([3, 1, 3, 2], device=place), torch.tensor([0, 1, end], device=place)
    module(*bags).sum().backward()
    assert rows_of(module.weight.grad) == rows


def test_a_large_gradient_is_summed_by_row(place, monkeypatch):
    monkeypatch.setattr(_bag_entries, "MOST_VALUES", 6)
    module = EmbeddingBag(4, 2, sparse=True, device=place)
    module(torch.tensor([[3, 1, 3]], device=place)).sum().backward()
    assert rows_of(module.weight.grad) == [1, 3]


def test_after_an_error_the_indices_are_checked_again(place):
    module = EmbeddingBag(4, 2, sparse=True, device=place)
    pooled = module(torch.tensor([[3, 1, 3]], device=place))
    with pytest.raises(IndexError):
        pumice.embedding_bag(np.array([[1]]), np.ones((1, 1), np.float32))
    pooled.sum().backward()
    assert rows_of(module.weight.grad) == [1, 3]


@pytest.mark.parametrize("goes_on", [False, True])
@pytest.mark.parametrize("bags", [([1, 4], [0, 1]), ([-1, 2], [0, 1]), ([1, 2], [0, 3])])
def test_a_bad_batch_raises_and_trains_nothing(place, bags, goes_on):
    module = EmbeddingBag(4, 2, sparse=True, device=place)

    def learn():
        loss = module(*torch.tensor(bags, device=place)).sum()
        if goes_on:
            with contextlib.suppress(IndexError):
                loss.item()
                pumice.check()
        loss.backward()
        loss.item()
        pumice.check()

    with pytest.raises(IndexError):
        learn()
    assert module.weight.grad is None or rows_of(module.weight.grad) == []
