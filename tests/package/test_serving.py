"""Quantized tables, programs that hold their tables, and the modules under PyTorch's converters."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.ao import quantization

import pumice.torch
from pumice.torch import EmbeddingStore, Table

pytestmark = pytest.mark.filterwarnings("ignore")  # TorchScript and torch.ao are deprecated

TABLES = {"users": Table(30, 8, padding_idx=0), "items": Table(50, 20, torch.float16)}


def new_store(place):
    torch.manual_seed(0)
    features, modes = ["users", "items", "users"], ["sum", "mean", "sum"]
    return EmbeddingStore(TABLES, features=features, mode=modes, bad_indices="skip", device=place)


@pytest.mark.parametrize(
    ("name", "bits"), [("int8", 8), ("int4", 4), ("int8_tbe", 8), ("int4_tbe", 4)]
)
def test_a_quantized_copy_is_within_half_a_step(place, name, bits, tmp_path):
    store, indices = new_store(place), torch.randint(30, (3, 40), device=place)
    served = store.quantized(name)
    exact, found = store(indices), served(indices)
    step = (exact.max() - exact.min()) / (2**bits - 1)
    assert 0 < (found - exact).abs().max() <= 0.6 * step
    assert not found.requires_grad

    served.save(tmp_path / "served")
    loaded = copy.deepcopy(served)
    loaded.reset_parameters()
    assert 0.8 < loaded(indices).std() < 1.2
    loaded.load(tmp_path / "served")
    assert torch.equal(loaded(indices), found)


@pytest.mark.parametrize("name", ["int8", "int4"])
def test_quantized_rows_have_pytorchs_bytes(name):
    store, operators = EmbeddingStore([Table(9, 16)]), torch.ops.quantized
    pack = (
        operators.embedding_bag_byte_prepack
        if name == "int8"
        else operators.embedding_bag_4bit_prepack
    )
    assert torch.equal(store.quantized(name).weight(0), pack(store.weight(0)))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("quantizes", [False, True])
def test_an_exported_program_holds_its_tables(place, quantizes, strict):
    def bags(batch):
        indices = torch.randint(-1, 33, (6 * batch,), device=place)
        return indices, torch.arange(3 * batch + 1, device=place) * 2, indices.cos()

    store, file = new_store(place).quantized() if quantizes else new_store(place), io.BytesIO()
    shapes = [{0: torch.export.Dim.DYNAMIC}] * 3
    torch.export.save(
        torch.export.export(store, bags(4), dynamic_shapes=shapes, strict=strict), file
    )
    other = bags(7)
    expected = store(*other)
    del store
    assert torch.equal(torch.export.load(file).module()(*other), expected)


def test_a_released_programs_number_finds_no_store():
    _living = [EmbeddingStore([Table(2, 2)]) for _ in range(2)]
    bags = (torch.zeros(1, 1, dtype=torch.int64), None, None, 1)
    with pytest.raises(RuntimeError, match="Export the model again"):
        torch.ops.pumice.store_pool(torch.zeros(()), 1, 2, torch.float32, 0, *bags)


class Model(nn.Module):
    def __init__(self, kinds):
        super().__init__()
        torch.manual_seed(0)
        self.bag = kinds.EmbeddingBag(20, 8, mode="sum", include_last_offset=True)
        self.rows, self.linear = kinds.Embedding(20, 8), kinds.Linear(8, 4)

    def forward(self, indices: torch.Tensor, offsets: torch.Tensor):
        return self.linear(self.bag(indices, offsets) + self.rows(indices[offsets[:-1]]))


BAGS = torch.tensor([3, 1, 4, 1, 5, 9]), torch.tensor([0, 2, 3, 6])


def reloaded(scripted):
    return torch.jit.load(io.BytesIO(scripted.save_to_buffer()))


@pytest.mark.parametrize(
    "convert",
    [
        lambda model: reloaded(torch.jit.script(model)),
        lambda model: reloaded(torch.jit.trace(model, (BAGS[0][:3], BAGS[1][:3]))),
        lambda model: torch.jit.script(torch.fx.symbolic_trace(model)),
    ],
)
def test_torchscript_takes_the_modules(convert):
    ours, theirs = convert(Model(pumice.torch)), Model(nn)
    assert "pumice::embedding_bag" in str(ours.inlined_graph)
    found = [
        [model(*BAGS), *torch.autograd.grad(model(*BAGS).sum(), [*model.parameters()])]
        for model in (ours, theirs)
    ]
    torch.testing.assert_close(*found)


def test_a_store_cannot_be_scripted():
    with pytest.raises(NotImplementedError, match="export it, or trace it"):
        torch.jit.script(nn.Sequential(new_store("cpu")))


ROW_WISE = quantization.float_qparams_weight_only_qconfig


@pytest.mark.parametrize(
    "choices", [None, {nn.EmbeddingBag: ROW_WISE}, {nn.Embedding: ROW_WISE}, {"bag": ROW_WISE}]
)
def test_quantize_dynamic_takes_the_modules_as_pytorchs(choices):
    model = Model(pumice.torch)
    ours, theirs = (quantization.quantize_dynamic(one, choices) for one in (model, Model(nn)))
    kinds = [
        [type(one) for one in side.children() if "quantized" in type(one).__module__]
        for side in (ours, theirs)
    ]
    assert kinds[0] == kinds[1] != []
    torch.testing.assert_close(ours(*BAGS), theirs(*BAGS))
    assert all(type(one).__module__.startswith("pumice") for one in model.children())
