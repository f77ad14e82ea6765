"""What users saved from PyTorch with a released version. Every later version must open it whole.

The release wrote these files of tests/stored/1, with PyTorch 2.11, by running this file. Never
write them again: a new version of a format gets a new folder.

    modules.pt      torch.save of new_model(), after two steps
    state_dict.pt   its state dict
    next_step.pt    the outputs of its third step, and its state dict after that
    operators.txt   the schemas of the operators, by which an exported program calls them
"""

from pathlib import Path

import pytest
import torch

from pumice.torch import EmbeddingBag, EmbeddingStore, Table

STORED = Path(__file__).parents[1] / "stored/1"
TABLES = {
    "users": Table(5, 2, padding_idx=-1),
    "items.recent": Table(6, 3, torch.bfloat16, placement="host", cache_rows=4),
}
OPTIONS = {
    "frozen": {"optimizer": None, "mode": "max", "output_dtype": torch.float16},
    "sgd": {"optimizer": "sgd", "mode": "mean", "round_to_nearest": True},
    "adagrad": {"optimizer": "adagrad", "epsilon": 0.25, "seed": 7},
    "rowwise_adagrad": {"optimizer": "rowwise_adagrad", "device_bytes": 2**20},
}


def new_model():
    features = ["users", "items.recent", "users"]
    stores = {
        name: EmbeddingStore(TABLES, features=features, learning_rate=0.5, **options)
        for name, options in OPTIONS.items()
    }
    return torch.nn.ModuleDict({**stores, "bag": EmbeddingBag(5, 2, mode="sum", padding_idx=1)})


def step(model, number):
    indices = (torch.arange(18).reshape(3, 2, 3) * (number + 1)) % 5
    outputs = {name: model[name](indices) for name in OPTIONS} | {"bag": model["bag"](indices[0])}
    sum(output.float().square().sum() for output in outputs.values()).backward()
    return {name: output.detach() for name, output in outputs.items()}


def from_pickle():
    return torch.load(STORED / "modules.pt", weights_only=False)


def from_state_dict():
    model = new_model()
    model.load_state_dict(torch.load(STORED / "state_dict.pt"))
    return model


@pytest.mark.parametrize("restore", [from_pickle, from_state_dict])
def test_a_model_opens_whole_and_learns_on(restore):
    model, state = restore(), torch.load(STORED / "state_dict.pt")
    assert list(model.state_dict()) == list(state)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    found = step(model, 2), model.state_dict()
    torch.testing.assert_close(found, torch.load(STORED / "next_step.pt"))


def test_a_pickle_keeps_its_options():
    stored, new = from_pickle(), new_model()
    assert repr(stored) == repr(new)
    for name in OPTIONS:
        for option in ("tables", "features", "output_dtype", "learning_rate"):
            assert getattr(stored[name], option) == getattr(new[name], option)
        assert stored[name].counters() == new[name].counters()


def schema_of(name):
    return getattr(torch.ops.pumice, name).default._schema


def test_the_operators_still_take_an_exported_programs_calls():
    schemas = [*map(torch._C.parse_schema, (STORED / "operators.txt").read_text().splitlines())]
    assert schemas
    for old in schemas:
        assert schema_of(old.name.removeprefix("pumice::")).is_backward_compatible_with(old)


if __name__ == "__main__":
    torch.manual_seed(0)
    trained = new_model()
    step(trained, 0)
    step(trained, 1)
    trained.zero_grad()
    torch.save(trained, "modules.pt")
    torch.save(trained.state_dict(), "state_dict.pt")
    torch.save((step(trained, 2), trained.state_dict()), "next_step.pt")
    lines = sorted(f"{schema_of(name)}\n" for name in torch.ops.pumice)
    Path("operators.txt").write_text("".join(lines))
