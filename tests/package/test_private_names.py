"""A later PyTorch may lack a private name that only saves time. Results must not change."""

import re
from pathlib import Path

import pytest
import torch
from arrays import run_python

import pumice
import pumice.torch  # before any name is hidden

TRACER_TESTS = ["_is_tracing", "_len_torch_dispatch_stack", "_are_functorch_transforms_active"]
STREAM = "_cuda_getCurrentRawStream"
SPARSE = ["new", "_coalesced_", "_indices"]

# PyTorch's own Python code uses these names, so each is hidden only while the package is imported.
WITHOUT_A_NAME = """
    import sys, torch
    from torch.fx.experimental.proxy_tensor import make_fx
    name, place = sys.argv[1:]
    hidden = vars(torch._C).pop(name, None)
    from pumice import embedding_bag, matmul
    from pumice.torch import EmbeddingStore, Table
    setattr(torch._C, name, hidden)

    store = EmbeddingStore([Table(4, 2)], learning_rate=1, std=0, device=place)
    table = torch.ones(4, 2, device=place, requires_grad=True)
    indices = torch.tensor([[1, 3, 3]], device=place)
    pooled = embedding_bag(indices, table, mode="sum", sparse=True) + store(indices[None])
    matmul(pooled, pooled.T).backward()
    assert table.grad.to_dense()[:, 0].tolist() == [0, 6, 0, 12]
    assert store.weight(0)[:, 0].tolist() == [0, -6, 0, -12]
    assert [parameter.grad for parameter in store.parameters()] == [None]

    square, ones = (lambda a: matmul(a, a)), torch.ones(2, device=place)
    assert make_fx(square)(ones)(3 * ones) == 18
    if hasattr(torch.jit, "trace"):
        assert torch.jit.trace(square, ones)(3 * ones) == 18
"""


@pytest.mark.parametrize("name", [*TRACER_TESTS, STREAM])
def test_calls_learn_and_are_traced_without_it(name, place):
    run_python(WITHOUT_A_NAME, name, place)


def absent(_):
    raise AttributeError


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("name", SPARSE)
def test_a_sparse_gradient_is_made_without_it(name, place, monkeypatch):
    monkeypatch.setattr(torch.Tensor, name, property(absent))
    table = torch.ones(4, 2, dtype=torch.float16, device=place, requires_grad=True)
    pooled = pumice.embedding_bag(
        torch.tensor([[3, 1, 3]], device=place), table, mode="sum", sparse=True
    )
    (gradient,) = torch.autograd.grad(pooled.sum(), table, retain_graph=True)
    pooled.sum().backward()
    assert torch.equal(table.grad.to_dense(), gradient.to_dense())
    assert gradient.is_coalesced()
    assert (gradient.indices().tolist(), gradient.values().tolist()) == ([[1, 3]], [[1, 1], [2, 2]])


def test_the_others_are_all_in_one_file():
    package, found = Path(pumice.__file__).parent, set()
    for path in {*package.rglob("*.py")} - {package / "torch/_private.py"}:
        found.update(re.findall(r"(?<!pumice\.)\btorch[.\w]*?\.(_[a-zA-Z]\w*)", path.read_text()))
    assert found == {"_C"}  # which is for STREAM
