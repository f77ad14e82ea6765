"""How a store learns: once for each backward pass, with every option, or by a StoreOptimizer."""

import copy
import io
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

import pumice.torch
from pumice.torch import EmbeddingStore, StoreOptimizer, Table

TABLES = {"users": Table(12, 3), "items": Table(20, 8)}
FEATURES = ["items", "users", "items"]
OPTIMIZERS = ["sgd", "adagrad", "rowwise_adagrad", "adam", "partial_rowwise_adam"]
RATE, EPSILON, BETAS = 0.1, 0.01, (0.8, 0.9)


def new_store(place, optimizer="adam", **options):
    torch.manual_seed(0)
    options = {"features": FEATURES, "epsilon": EPSILON, "betas": BETAS, **options}
    return EmbeddingStore(TABLES, optimizer=optimizer, learning_rate=RATE, device=place, **options)


def bags(seed, place, batch=3):
    return torch.randint(12, (3, batch, 2), generator=torch.Generator().manual_seed(seed)).to(place)


def weights_of(store):
    return {name: store.weight(name).clone() for name in store.tables}


class Plain(torch.nn.Module):
    """A store's tables and its optimizers' formulas, in PyTorch's plainest operations."""

    def __init__(self, store, weight_decay=0, decay_mode="decoupled", max_gradient=None):
        super().__init__()
        self.kind, self.steps, self.limit = store.optimizer, 0, max_gradient
        self.decay, self.is_l2 = weight_decay, decay_mode == "l2"
        self.tables = torch.nn.ParameterList(weights_of(store).values())
        self.used = [torch.zeros_like(table[:, :1], dtype=torch.bool) for table in self.tables]
        self.moments = [table.new_zeros(2, *table.shape) for table in self.tables]

    def forward(self, indices):
        numbers = [list(TABLES).index(name) for name in FEATURES]
        for number, own in zip(numbers, indices, strict=True):
            self.used[number][own] = True
        output = torch.cat(
            [self.tables[n][own].sum(1) for n, own in zip(numbers, indices, strict=True)], 1
        )
        if self.limit:
            output.register_hook(lambda gradient: gradient.clamp(-self.limit, self.limit))
        return output

    def direction(self, g, m, v):
        squares = g.square().mean(1, True) if "rowwise" in self.kind else g.square()
        if self.kind == "sgd":
            return g, m, v
        if self.kind.endswith("adagrad"):
            return g / ((v + squares).sqrt() + EPSILON), m, v + squares
        m, v = m.lerp(g, 1 - BETAS[0]), v.lerp(squares, 1 - BETAS[1])
        first, second = (1 - beta**self.steps for beta in BETAS)
        return m / first / ((v / second).sqrt() + EPSILON), m, v

    @torch.no_grad()
    def step(self):
        self.steps += 1
        for w, used, moments in zip(self.tables, self.used, self.moments, strict=True):
            decay = self.decay * w
            change, *new = self.direction(w.grad + self.is_l2 * decay, *moments)
            moments.copy_(torch.stack(new).where(used, moments))
            w.sub_(RATE * used * (change + (not self.is_l2) * decay))
            w.grad = None
            used.zero_()


def assert_agree(store, plain):
    torch.testing.assert_close([*weights_of(store).values()], [*plain.tables], rtol=1e-4, atol=1e-4)


def loss_of(model, seed, place, uses=2):
    return (
        torch.stack([model(bags(10 * seed + use, place)) for use in range(uses)])
        .prod(0)
        .sin()
        .sum()
    )


@settings(max_examples=60)
@given(
    st.sampled_from(OPTIMIZERS),
    st.fixed_dictionaries(
        {
            "weight_decay": st.sampled_from([0, 0.3]),
            "decay_mode": st.sampled_from(["decoupled", "l2"]),
            "max_gradient": st.sampled_from([None, 0.5]),
        }
    ),
    st.integers(1, 3),
    st.sampled_from([0, 1, 2]),
    st.booleans(),
)
def test_every_option_follows_its_formula(place, optimizer, options, uses, accumulated, scales):
    store = new_store(place, optimizer, **options)
    plain, stepper = Plain(store, **options), StoreOptimizer(store) if accumulated else None
    scaler = torch.amp.GradScaler(place, enabled=scales)
    for step in range(2):
        for part in range(accumulated or 1):
            scaler.scale(loss_of(store, 2 * step + part, place, uses)).backward()
            loss_of(plain, 2 * step + part, place, uses).backward()
        plain.step()
        if stepper:
            scaler.step(stepper)
            scaler.update()
            stepper.zero_grad()
        assert_agree(store, plain)


def test_the_second_use_sees_the_rows_that_the_first_did(place):
    store = EmbeddingStore([Table(2, 1)], mode="max", learning_rate=0.1, device=place)
    store.weight(0).copy_(torch.tensor([[1], [0.95]]))
    both = torch.tensor([[[0, 1]]], device=place)
    (store(both) + store(both)).backward()
    assert store.weight(0).flatten().tolist() == pytest.approx([0.8, 0.95])

    first, second = store(both), store(both)
    first.backward()
    with pytest.raises(RuntimeError, match="updated since the forward pass"):
        second.backward()


@pytest.mark.parametrize("norm_type", [2, 1, float("inf")])
@pytest.mark.parametrize("foreach", [None, True])
def test_clipping_finds_the_gradient_among_a_models_parameters(place, norm_type, foreach):
    store = new_store(place)
    plain, optimizer, norms = Plain(store), StoreOptimizer(store), []
    for model in (store, plain):
        gain = torch.ones(1, device=place, requires_grad=True)
        for seed in (1, 2):
            (loss_of(model, seed, place) * gain).backward()
        parameters = [gain, *model.parameters()]
        by_hand = sum(one.grad.square().sum() for one in parameters).sqrt()
        norms.append(
            [by_hand, clip_grad_norm_(parameters, 3, norm_type, foreach=foreach), gain.grad]
        )
        clip_grad_value_(parameters, 0.1, foreach=foreach)
        for parameter in parameters:
            parameter.grad.data /= 2
    optimizer.step()
    plain.step()
    torch.testing.assert_close(*norms, rtol=1e-4, atol=1e-4)
    assert_agree(store, plain)


CLEARINGS = {
    "the optimizer": lambda _, optimizer: optimizer.zero_grad(),
    "the module": lambda store, _: store.zero_grad(),
    "the module, with zeros": lambda store, _: store.zero_grad(set_to_none=False),
}


@pytest.mark.parametrize("clear", CLEARINGS.values(), ids=CLEARINGS)
def test_a_gradient_lasts_until_it_is_cleared(place, clear):
    store = EmbeddingStore([Table(1, 1)], learning_rate=1, std=0, device=place)
    optimizer, index = StoreOptimizer(store), torch.zeros(1, 1, device=place).long()
    (100 * store(index)).backward()
    clear(store, optimizer)
    optimizer.step()
    store(index).backward()
    assert store.weight(0).item() == 0
    optimizer.step()
    optimizer.step()
    clear(store, optimizer)
    (10 * store(index)).backward()
    optimizer.step()
    assert store.weight(0).item() == -12


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}])
def test_another_optimizer_may_be_given_all_the_parameters(place, options):
    store = new_store(place)
    plain, scaler = Plain(store), torch.amp.GradScaler(place)
    optimizers = [torch.optim.AdamW(store.parameters(), **options), StoreOptimizer(store)]
    for step in range(2):
        scaler.scale(loss_of(store, step, place)).backward()
        for optimizer in optimizers:
            scaler.step(optimizer)
        optimizers[0].zero_grad()
        scaler.update()
        loss_of(plain, step, place).backward()
        plain.step()
    assert_agree(store, plain)


def test_a_step_that_overflows_changes_nothing(place):
    fused, stepped = new_store(place, max_gradient=1), new_store(place)
    before, optimizer = copy.deepcopy(fused.state_dict()), StoreOptimizer(stepped)
    scaler = torch.amp.GradScaler(place)
    scaler.scale((fused(bags(0, place)) + stepped(bags(0, place))).sum() * 1e38).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 2**15
    for store in (fused, stepped):
        torch.testing.assert_close(store.state_dict(), before, rtol=0, atol=0)


def test_what_cannot_be_done_to_the_gradient_is_refused():
    store = new_store("cpu")
    optimizer, (parameter,) = StoreOptimizer(store), store.parameters()
    loss_of(store, 0, "cpu").backward()
    with pytest.raises(NotImplementedError, match="`add_` cannot be applied"):
        parameter.grad += 1
    parameter.grad = parameter.grad / 2
    with pytest.raises(RuntimeError, match="replaced by another tensor"):
        optimizer.step()
    with pytest.raises(TypeError, match="takes one EmbeddingStore"):
        StoreOptimizer(store.parameters())
    with pytest.raises(ValueError, match="cannot learn"):
        StoreOptimizer(new_store("cpu", None))
    with pytest.raises(ValueError, match="has only its store"):
        optimizer.add_param_group({"params": [torch.zeros(1)]})
    with pytest.raises(ValueError, match="another optimizer"):
        optimizer.load_state_dict(StoreOptimizer(new_store("cpu", "adagrad")).state_dict())


def run_scheduled(store, optimizer, scheduler, steps, place):
    for step in steps:
        optimizer.zero_grad()
        loss_of(store, step, place).backward()
        optimizer.step()
        scheduler.step()


def scheduled(place):
    store = new_store(place)
    optimizer = StoreOptimizer(store)
    return store, optimizer, torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.3, total_steps=8)


def by_state_dicts(parts, place):
    """The optimizer's own brings its state, so the store gets only its tables."""
    file, fresh = io.BytesIO(), scheduled(place)
    torch.save([part.state_dict() for part in parts], file)
    file.seek(0)
    tables, *others = torch.load(file)
    tables = {key: tensor for key, tensor in tables.items() if key.endswith(".weight")}
    for part, state in zip(fresh, [tables, *others], strict=True):
        part.load_state_dict(state)
    return fresh


@pytest.mark.filterwarnings("ignore:Seems like `optimizer.step", "ignore:Detected call of")
@pytest.mark.parametrize("restore", [by_state_dicts, lambda parts, _: copy.deepcopy(parts)])
def test_a_scheduled_run_resumes_bit_for_bit(place, restore):
    parts = scheduled(place)
    run_scheduled(*parts, range(3), place)
    resumed = restore(parts, place)
    for run in (parts, resumed):
        run_scheduled(*run, range(3, 6), place)
    torch.testing.assert_close(resumed[0].state_dict(), parts[0].state_dict(), rtol=0, atol=0)
    assert resumed[0].learning_rate == parts[2].get_last_lr()[0] != RATE


def test_an_optimizer_follows_its_store_to_another_device(place):
    store = new_store("meta")
    optimizer = StoreOptimizer(store)
    store.to_empty(device=place).reset_parameters()
    plain = Plain(store)
    for model in (store, plain):
        loss_of(model, 0, place).backward()
    optimizer.step()
    plain.step()
    assert_agree(store, plain)


def test_walking_the_parameters_reaches_the_tables_or_warns():
    store = new_store("cpu")
    with pumice.torch.tables_as_parameters(store), torch.no_grad():
        for parameter in store.parameters():
            parameter.fill_(1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert store(bags(0, "cpu")).unique().tolist() == [2]
    (parameter,) = store.parameters()
    torch.nn.init.normal_(parameter)
    with pytest.warns(UserWarning, match="does not change its tables"):
        store(bags(0, "cpu"))


def check_cache(place, folder):
    table = Table(64, 4, placement="host", cache_rows=64)
    store = EmbeddingStore([table], learning_rate=1, std=0, device=place)
    every, held = torch.arange(64, device=place)[None], store.state_dict()["0.weight"]
    first_row = held[0]
    store(every).sum().backward()
    assert store.counters().filled > 0
    assert held.unique().tolist() == [-1]  # the updates were in the cache
    torch.distributed.checkpoint.save(store.state_dict(), checkpoint_id=folder, no_dist=True)

    store(every).sum().backward()
    first_row.fill_(7)
    assert store(every)[:2, 0].tolist() == [7, -2]
    torch.distributed.checkpoint.load(store.state_dict(), checkpoint_id=folder, no_dist=True)
    assert store(every).unique().tolist() == [-1]

    file = io.BytesIO()
    torch.save(store.state_dict(), file)
    file.seek(0)
    for plain in (torch.load(file)["0.weight"], copy.deepcopy(held), held.clone()):
        assert (type(plain), plain.sum()) == (torch.Tensor, -256)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_state_dict_and_a_cache_never_disagree(place, tmp_path, monkeypatch):
    pytest.importorskip("torch.distributed.checkpoint")
    monkeypatch.setenv("PUMICE_DEVICE", "cpu:wave32")  # which has two memories, for a new thread
    with ThreadPoolExecutor(1) as thread:
        thread.submit(check_cache, place, tmp_path).result()


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")


@needs_gpu
@pytest.mark.parametrize(("uses", "clips"), [(1, False), (2, False), (2, True)])
def test_adam_counts_its_steps_in_a_graph(uses, clips):
    store, indices = new_store("cuda"), torch.stack([bags(use, "cuda") for use in range(uses)])
    plain, optimizer = Plain(store), StoreOptimizer(store) if clips else None

    def learn(model):
        sum(model(own).sin().sum() for own in indices).backward()
        if clips:
            clip_grad_norm_(model.parameters(), 1)
        if model is plain:
            plain.step()
        elif clips:
            optimizer.step()
            optimizer.zero_grad()

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        learn(store)
    torch.cuda.synchronize()
    learn(plain)
    with torch.cuda.graph(graph):
        learn(store)
    for _ in range(4):
        indices.random_(12)
        graph.replay()
        learn(plain)
    assert_agree(store, plain)


@needs_gpu
def test_a_lookup_may_be_on_another_stream_than_backward():
    store, side = new_store("cuda"), torch.cuda.Stream()
    plain = Plain(store)
    for step in range(2):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            output = store(bags(step, "cuda"))
            output.register_hook(lambda gradient: torch.cuda._sleep(50_000_000) or gradient * 1)
        torch.cuda.current_stream().wait_stream(side)
        output.sin().sum().backward()
        plain(bags(step, "cuda")).sin().sum().backward()
        plain.step()
    assert_agree(store, plain)
