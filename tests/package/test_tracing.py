"""torch.compile, torch.export and CUDA graphs."""

import copy

import pytest
import torch
from arrays import run_python

import pumice
import pumice.torch
from pumice.torch import EmbeddingStore, Table


class Model(torch.nn.Module):
    def __init__(self, sparse=False):
        super().__init__()
        tables = [Table(40, 8, placement="host", cache_rows=16), Table(40, 8)]
        self.store = EmbeddingStore(tables, optimizer="adagrad", learning_rate=0.1)
        self.bag = pumice.torch.EmbeddingBag(40, 16, mode="sum", sparse=sparse, padding_idx=3)
        self.greatest = pumice.torch.EmbeddingBag(40, 16, mode="max")
        self.dense = torch.nn.Parameter(torch.randn(16, 16) / 4)

    def forward(self, indices):
        factors = self.dense[0, :3].expand(indices.shape)
        pooled = self.store(indices, None, factors) + self.bag(indices[0], None, factors[0])
        hidden = pumice.matmul(pooled + self.greatest(indices[1]), self.dense).tanh()
        return pumice.einsum("bi,ii,bj->", hidden, self.dense, hidden)


def learn(model, forward, indices):
    loss = forward(indices)
    loss.backward()
    for parameter in model.parameters():
        if parameter.grad is not None:
            parameter.data.add_(parameter.grad, alpha=-0.001)
            parameter.grad = None
    return loss.detach().clone()


def twins(place, **options):
    torch.manual_seed(0)
    torch.compiler.reset()
    model = Model(**options).to(place)
    return model, copy.deepcopy(model)


def assert_close(one, other):
    torch.testing.assert_close(one, other, rtol=1e-3, atol=1e-3)


def check_compiled(place, batches, sparse=False, **options):
    eager, model = twins(place, sparse=sparse)
    compiled, first = torch.compile(model, **options), model.store.weight(0).clone()
    for step, batch in enumerate(batches):
        eager.store.learning_rate = model.store.learning_rate = 0.1 * (step + 1)
        indices = torch.randint(40, (2, batch, 3), device=place)
        assert_close(learn(model, compiled, indices), learn(eager, eager, indices))
    assert_close(model.state_dict(), eager.state_dict())
    assert not torch.equal(model.store.weight(0), first)


def test_a_model_compiles_whole(place):
    check_compiled(place, [5] * 3, fullgraph=True)


def test_the_batch_can_vary_without_compiling_again(place):
    with torch._dynamo.config.patch(error_on_recompile=True):
        check_compiled(place, [5, 7, 9], fullgraph=True, dynamic=True, backend="aot_eager")


def test_a_sparse_gradient_runs_outside_the_graph(place):
    check_compiled(place, [5] * 2, sparse=True, backend="aot_eager")


@pytest.mark.filterwarnings("ignore")  # torch.jit is deprecated
def test_other_tracers_record_the_calls():
    model = twins("cpu")[0].requires_grad_(False)
    example, other = torch.randint(40, (2, 2, 5, 3))
    assert_close(torch.export.export(model, (example,)).module()(other), model(other))
    if hasattr(torch.jit, "trace"):
        assert_close(torch.jit.trace(model.forward, example)(other), model(other))


def test_a_compiled_call_can_be_the_first():
    said = run_python("""
        import pumice, torch
        square = torch.compile(lambda a: pumice.matmul(a, a), fullgraph=True, backend="eager")
        print(square(torch.ones(2)).item())""")
    assert said == "2.0\n"


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")


@needs_gpu
def test_compiled_graphs_replay():
    check_compiled("cuda", [5] * 6, fullgraph=True, mode="reduce-overhead")


@needs_gpu
def test_a_whole_step_can_be_captured():
    eager, model = twins("cuda")
    indices, side = torch.randint(40, (2, 5, 3), device="cuda"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        learn(model, model, indices)
    torch.cuda.synchronize()
    learn(eager, eager, indices)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = learn(model, model, indices)
    for rate in (0.1, 0.5, 0.2):
        eager.store.learning_rate = model.store.learning_rate = rate
        indices.random_(40)
        graph.replay()
        assert_close(loss, learn(eager, eager, indices))
    assert_close(model.state_dict(), eager.state_dict())

    indices[0, 0, 0] = 40
    graph.replay()
    torch.cuda.synchronize()
    with pytest.raises(IndexError, match="40"):
        pumice.check()


@needs_gpu
def test_work_goes_on_the_current_stream():
    a = torch.zeros(64, 64, device="cuda")
    pumice.matmul(a, a)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        assert pumice.matmul(a.fill_(1), a).min().item() == 64
