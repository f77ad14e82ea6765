"""EmbeddingStore beside PyTorch's tables and optimizers."""

import copy
import gc
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import read_safetensors

import pumice
from pumice.torch import EmbeddingStore, StoreOptimizer, Table

TABLES = {"users": Table(30, 8), "items": Table(50, 20, padding_idx=-1)}


def batch_for(store, seed, place="cpu", batch=6):
    random = torch.Generator().manual_seed(seed)
    lengths = torch.randint(5, (len(store.features), batch), generator=random)
    indices = [
        torch.randint(store.tables[name].rows, (int(own.sum()),), generator=random)
        for name, own in zip(store.features, lengths, strict=True)
    ]
    offsets = torch.cat([torch.zeros(1, dtype=torch.int64), lengths.flatten().cumsum(0)])
    return torch.cat(indices).to(place), offsets.to(place)


def train(store, steps, place="cpu"):
    for step in steps:
        store(*batch_for(store, step, place)).sin().sum().backward()
    return store


def state_of(store):
    return {key: tensor.to("cpu", copy=True) for key, tensor in store.state_dict().items()}


def assert_same(one, other):
    torch.testing.assert_close(state_of(one), state_of(other), rtol=0, atol=0)


def pytorchs_bags(store, weights, indices, offsets, factors):
    batch, bags = (len(offsets) - 1) // len(store.features), []
    for number, name in enumerate(store.features):
        own = offsets[number * batch : (number + 1) * batch + 1]
        bags.append(
            torch.nn.functional.embedding_bag(
                indices[own[0] : own[-1]],
                weights[name],
                own[:-1] - own[0],
                mode=store.mode,
                per_sample_weights=None if factors is None else factors[own[0] : own[-1]],
                padding_idx=store.tables[name].padding_idx,
            )
        )
    return torch.cat(bags, dim=1)


class RowwiseAdagrad:
    def __init__(self, weights, lr, eps):
        self.sums, self.lr, self.eps = {w: w.new_zeros(len(w), 1) for w in weights}, lr, eps

    def step(self):
        for weight, sums in self.sums.items():
            if weight.grad is not None:
                sums.add_(weight.grad.square().mean(1, keepdim=True))
                weight.data -= self.lr * weight.grad / (sums.sqrt() + self.eps)


PEERS = {
    "sgd": lambda weights, lr, _: torch.optim.SGD(weights, lr),
    "adagrad": lambda weights, lr, eps: torch.optim.Adagrad(weights, lr, eps=eps),
    "rowwise_adagrad": RowwiseAdagrad,
}


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(list(TABLES)), min_size=1, max_size=4),
    st.sampled_from(["sum", "weighted", "mean", "max"]),
    st.sampled_from(list(PEERS)),
)
def test_training_agrees_with_pytorch(place, features, mode, optimizer):
    store = EmbeddingStore(
        TABLES,
        features=features,
        mode=mode.replace("weighted", "sum"),
        optimizer=optimizer,
        learning_rate=0.1,
        epsilon=0.01,
        device=place,
    )
    weights = {name: store.weight(name).to("cpu", copy=True).requires_grad_() for name in TABLES}
    peer = PEERS[optimizer](list(weights.values()), 0.1, 0.01)
    for step in range(3):
        indices, offsets = batch_for(store, step)
        factors = torch.rand(len(indices), requires_grad=True) if mode == "weighted" else None
        ours = factors if factors is None else factors.detach().to(place).requires_grad_()
        found = store(indices.to(place), offsets.to(place), ours)
        expected = pytorchs_bags(store, weights, indices, offsets, factors)
        for output in (found, expected):
            output.sin().sum().backward()
        peer.step()
        torch.testing.assert_close(found.cpu(), expected, rtol=1e-4, atol=1e-4)
        if factors is not None:
            torch.testing.assert_close(ours.grad.cpu(), factors.grad, rtol=1e-3, atol=1e-3)
        for name, weight in weights.items():
            torch.testing.assert_close(store.weight(name).cpu(), weight.data, rtol=1e-4, atol=1e-4)
            weight.grad = None


def test_equal_bags_need_no_offsets_and_rows_need_no_pooling():
    store = EmbeddingStore([Table(9, 4)], features=[0, 0], mode="none", output_dtype=torch.half)
    indices = torch.randint(9, (2, 3, 5))
    assert torch.equal(store(indices), store.weight(0)[indices.flatten()].half())
    store = EmbeddingStore([Table(9, 4), Table(9, 2)])
    expected = torch.cat([store.weight(n)[indices[n, :, 0]] for n in (0, 1)], dim=1)
    assert torch.equal(store(indices[:, :, 0]), expected)


def wait_for_errors(output):
    output.cpu()
    pumice.check()


def test_rows_outside_the_offsets_are_zeros(place):
    store, indices = EmbeddingStore([Table(9, 3)], mode="none", device=place), torch.arange(9)
    torch.full((9, 3), 7.0, device=place)  # leaves something in the memory that is used next
    found = store(indices.to(place), torch.tensor([2, 4, 6], device=place))
    assert torch.equal(found, store.weight(0) * ((indices >= 2) & (indices < 6))[:, None].to(place))


@pytest.mark.parametrize("steps_later", [False, True])
@pytest.mark.parametrize("sizes", [[3, 0, 2], [[1, 2], [0, 1], [2, 0]]])
def test_each_feature_has_its_own_mode_and_batch(place, sizes, steps_later):
    features, modes = ["items", "users", "items"], ["mean", "sum", "max"]
    store = EmbeddingStore(TABLES, features=features, mode=modes, learning_rate=1, device=place)
    optimizer = StoreOptimizer(store) if steps_later else None
    weights = {name: store.weight(name).clone().requires_grad_() for name in TABLES}
    table = torch.tensor(sizes).reshape(3, -1)
    bags = torch.randint(30, (int(table.sum()), 2), device=place)
    parts = bags.split(table.flatten().tolist())
    expected = torch.cat(
        [
            getattr(
                weights[name][parts[number * table.shape[1] + part]], mode.replace("max", "amax")
            )(1).flatten()
            for part in range(table.shape[1])
            for number, (name, mode) in enumerate(zip(features, modes, strict=True))
        ]
    )
    found = store(bags.flatten(), 2 * torch.arange(len(bags) + 1, device=place), None, sizes)
    torch.testing.assert_close(found, expected)
    (found.sin().sum() + expected.sin().sum()).backward()
    if optimizer:
        optimizer.step()
    for name, weight in weights.items():
        torch.testing.assert_close(store.weight(name), weight - weight.grad)


def test_bad_indices_can_be_skipped_and_counted(place):
    options = {"mode": "mean", "learning_rate": 1, "std": 0, "bad_indices": "skip"}
    store = EmbeddingStore([Table(3, 1), Table(0, 2)], device=place, **options)
    store.weight(0).fill_(4)
    output = store(torch.tensor([[[1, 3], [-1, 2**40]], [[0, 0], [0, 0]]], device=place))
    output.sum().backward()
    wait_for_errors(output)
    assert output.tolist() == [[4, 0, 0], [0, 0, 0]]
    assert store.weight(0).flatten().tolist() == [4, 3, 4]
    assert store.counters().skipped == 7


def test_a_table_may_be_empty(place, tmp_path):
    store = EmbeddingStore([Table(0, 4), Table(2, 4)], optimizer="adam", device=place)
    output = store(torch.tensor([1], device=place), torch.tensor([0, 0, 1], device=place))
    assert torch.equal(output, torch.cat([output.new_zeros(1, 4), store.weight(1)[1:]], 1))
    output.sum().backward()
    store.save(tmp_path / "saved")
    twin = copy.deepcopy(store)
    twin.load(tmp_path / "saved")
    assert twin.weight(0).shape == (0, 4)
    assert_same(twin, store)


def check_placements(place):
    def trained(**options):
        store = EmbeddingStore(
            [Table(400, 16, torch.half, **options), Table(20, 8, placement="device")],
            optimizer="adagrad",
            device=place,
        )
        torch.manual_seed(0)
        store.load_state_dict({"0.weight": torch.randn(400, 16), "1.weight": torch.randn(20, 8)})
        store.prefetch(*batch_for(store, 0, place))
        return train(store, range(12), place)

    cached = trained(placement="host", cache_rows=32)
    counters = cached.counters()
    assert (counters.host_tables, counters.cache_rows) == (1, 32)
    assert min(counters.hits, counters.misses, counters.written) > 0
    assert cached.weight(0).device.type == "cpu"
    assert_same(cached, trained(placement="device"))
    assert_same(cached, trained(placement="host"))

    cached(*batch_for(cached, 0, place))
    cached.weight(0).zero_()  # and no cache may keep the old rows
    assert not cached(*batch_for(cached, 0, place))[:, :16].any()


def test_placement_changes_no_bit(place, monkeypatch):
    monkeypatch.setenv("PUMICE_DEVICE", "cpu:wave32")  # which has two memories, for a new thread
    with ThreadPoolExecutor(1) as thread:
        thread.submit(check_placements, place).result()


def by_state_dict(store, fresh):
    file = io.BytesIO()
    torch.save(torch.nn.Sequential(store).state_dict(), file)
    file.seek(0)
    torch.nn.Sequential(fresh).load_state_dict(torch.load(file))
    return fresh


def by_checkpoint(store, fresh):
    store.save("tables.safetensors")
    assert read_safetensors("tables.safetensors")["a.b"].shape == (40, 6)
    fresh.load("tables.safetensors")
    return fresh


def by_pickle(store, _):
    torch.save(store, "whole.pt")
    return torch.load("whole.pt", weights_only=False)


@pytest.mark.parametrize(
    "restore", [by_state_dict, by_checkpoint, by_pickle, lambda store, _: copy.deepcopy(store)]
)
def test_training_goes_on_bit_for_bit(place, restore):
    tables = {"a.b": Table(40, 6, torch.bfloat16), "c": Table(9, 3)}
    store, fresh = (EmbeddingStore(tables, optimizer="rowwise_adagrad", device=place) for _ in "12")
    restored = restore(train(store, range(3), place), fresh)
    assert_same(train(restored, range(3, 6), place), train(store, range(3, 6), place))


def test_pytorchs_own_tables_load():
    pytorchs = torch.nn.ModuleList([torch.nn.EmbeddingBag(7, 2), torch.nn.EmbeddingBag(5, 3)])
    store = train(EmbeddingStore([Table(7, 2), Table(5, 3)], optimizer="adagrad"), [0])
    store.load_state_dict(pytorchs.state_dict())
    assert torch.equal(store.weight(1), pytorchs[1].weight)
    assert not store.state_dict()["1.optimizer_state"].any()


def test_a_state_that_does_not_fit_is_named_and_changes_nothing():
    store = EmbeddingStore(TABLES)
    before = copy.deepcopy(store)
    with pytest.raises(RuntimeError, match=r"items.weight has the shape \(1, 20\), not \(50, 20\)"):
        store.load_state_dict(
            {"users.weight": torch.ones(30, 8), "items.weight": torch.ones(1, 20)}
        )
    assert_same(store, before)
    keys = store.load_state_dict({"users.weight": torch.ones(30, 8), "other": 1}, strict=False)
    assert (keys.missing_keys, keys.unexpected_keys) == (["items.weight"], ["other"])


def test_it_follows_its_model_to_another_device(place):
    store = train(EmbeddingStore(TABLES, optimizer="adagrad"), [0])
    moved = torch.nn.Sequential(copy.deepcopy(store)).half().to(place)[0]
    assert moved.weight("users").device.type == place
    assert_same(moved, store)
    torch.testing.assert_close(state_of(train(moved, [1], place)), state_of(train(store, [1])))


def test_what_learns_and_how_fast():
    store, one = EmbeddingStore([Table(1, 1)], learning_rate=1, std=0), torch.zeros(1, 1).long()
    optimizer = torch.optim.AdamW(store.parameters())  # has nothing to do
    for rate in (1, 4):
        store.learning_rate = rate
        store(one).backward()
        optimizer.step()
    assert store.weight(0).item() == -5
    assert not optimizer.state

    factors = torch.ones(1, 1, requires_grad=True)
    store.requires_grad_(False)(one, None, factors).backward()
    assert (store.weight(0).item(), factors.grad.item()) == (-5, -5)
    assert (
        not EmbeddingStore(TABLES, optimizer=None).requires_grad_()(one.repeat(2, 1)).requires_grad
    )


def test_a_tables_tensor_outlives_its_store():
    weight = EmbeddingStore([Table(100_000, 64)], std=0).weight(0)
    gc.collect()
    assert weight.add_(1).sum() == 6_400_000


@pytest.mark.parametrize(
    ("tables", "options", "error", "message"),
    [
        ([], {}, ValueError, "from 1 to 4096"),
        ([Table(-1, 2)], {}, ValueError, 'table "0": it has -1 rows'),
        ([Table(1, 2, torch.float64)], {}, ValueError, "f32, f16 or bf16"),
        ([Table(1, 2, torch.bool)], {}, TypeError, "no type bool"),
        ([Table(1, 2, placement="disk")], {}, ValueError, "`placement` is 'disk'"),
        (TABLES, {"features": ["shops"]}, ValueError, "'shops', and must be one of"),
        (TABLES, {"optimizer": "lamb"}, ValueError, "`optimizer` is 'lamb'"),
        (TABLES, {"optimizer": "adam", "betas": (0.9, 1)}, ValueError, "`betas` is 1"),
        (TABLES, {"weight_decay": -1}, ValueError, "`weight_decay` is -1"),
        (TABLES, {"decay_mode": "l1"}, ValueError, "`decay_mode` is 'l1'"),
        (TABLES, {"max_gradient": 0}, ValueError, "`max_gradient` is 0"),
        (TABLES, {"bad_indices": "clamp"}, ValueError, "`bad_indices` is 'clamp'"),
        (TABLES, {"mode": ["sum"]}, ValueError, "2 features, and 1 entries in `mode`"),
        (TABLES, {"mode": ["sum", "none"]}, ValueError, "for all the features"),
        (TABLES, {"mode": "none"}, ValueError, "equally wide"),
        ([Table(1, 2, quantization="int8")], {}, ValueError, "`optimizer` must be None"),
        (TABLES, {"learning_rate": float("nan")}, ValueError, "`learning_rate` is nan"),
    ],
)
def test_wrong_options_are_named(tables, options, error, message):
    with pytest.raises(error, match=message):
        EmbeddingStore(tables, **options)


def test_wrong_bags_are_named():
    store = EmbeddingStore(TABLES)
    with pytest.raises(ValueError, match=r"2 \* batch \+ 1 `offsets`"):
        store(torch.tensor([1, 2]), torch.tensor([0, 1]))
    with pytest.raises(ValueError, match="an entry for each of 2 features"):
        store(torch.tensor([1, 2]), torch.tensor([0, 1, 2]), None, [2])
    with pytest.raises(ValueError, match="makes 3 bags"):
        store(torch.tensor([1, 2]), torch.tensor([0, 1, 2]), None, [2, 1])
    with pytest.raises(ValueError, match="`batch_sizes` holds -1"):
        store(torch.tensor([1, 2]), torch.tensor([0, 1, 2]), None, [3, -1])
    with pytest.raises(IndexError, match="items"):
        store(torch.tensor([[1], [50]]))
