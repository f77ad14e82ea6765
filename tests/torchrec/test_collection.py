"""The module for one device, beside TorchRec's own."""

import re
from dataclasses import replace

import pytest
import torch
import torchrec
from models import ROWS, Model, Setup, assert_same, batch, table_configs
from support import ROOT

from pumice.torchrec import EmbeddingBagCollection

SETUPS = {
    "sums and means": Setup(means=True),
    "weights": Setup(weighted=True),
    "batches by feature": Setup(means=True, batches="by feature"),
    "batches by feature, with weights": Setup(weighted=True, batches="by feature"),
}


@pytest.mark.parametrize("name", SETUPS)
def test_it_finds_features_by_name_and_learns_as_torchrec_does(name, place):
    setup = SETUPS[name]
    theirs = torchrec.EmbeddingBagCollection(table_configs(setup), setup.weighted)
    ours = EmbeddingBagCollection(table_configs(setup), setup.weighted, place, learning_rate=0.1)
    ours.load_state_dict(theirs.state_dict())
    assert ours(batch(setup, 0).to(place)).keys() == theirs(batch(setup, 0)).keys()

    optimizer = torch.optim.SGD(theirs.parameters(), lr=0.1)
    for step in range(3):
        results = []
        for module, device in ((ours, place), (theirs, "cpu")):
            features = batch(setup, step).to(device)
            weights = [features.weights().requires_grad_()] if setup.weighted else []
            loss = Model(module, device)(features)
            loss.backward()
            results.append([tensor.cpu() for tensor in (loss, *(w.grad for w in weights))])
        optimizer.step()
        optimizer.zero_grad()
        assert_same(*results)
    assert_same({key: x.cpu() for key, x in ours.state_dict().items()}, dict(theirs.state_dict()))


def test_features_in_its_own_order_give_the_same(place):
    tables = table_configs(Setup())[:3]
    module, features = EmbeddingBagCollection(tables, device=place), batch(Setup(), 0).to(place)
    ordered = features.permute([list(ROWS).index(key) for key in module(features).keys()])  # noqa: SIM118
    assert torch.equal(module(ordered).values(), module(features).values())


def test_tables_start_as_their_configurations_say():
    table = torchrec.EmbeddingBagConfig(100, 4, "a", weight_init_min=2.0, weight_init_max=3.0)
    weight = EmbeddingBagCollection([table]).embedding_bags.weight("a")
    assert 2 <= weight.min() < 2.1 < 2.9 < weight.max() <= 3


def test_mistakes_are_named():
    tables = table_configs(Setup())
    with pytest.raises(ValueError, match="2 tables are named `users`"):
        EmbeddingBagCollection([tables[0], tables[0]])
    with pytest.raises(NotImplementedError, match="`data_type` INT8"):
        EmbeddingBagCollection([replace(tables[0], data_type=torchrec.DataType.INT8)])
    with pytest.raises(KeyError, match=r"lacks the features \['user'\]"):
        EmbeddingBagCollection(tables)(batch(Setup(), 0).permute([0, 2, 4]))

    ones = torch.ones(4, dtype=torch.int64)
    unequal = torchrec.KeyedJaggedTensor(
        ["seen", "bought"], ones, lengths=ones, stride_per_key_per_rank=[[1], [3]]
    )
    with pytest.raises(ValueError, match="inverse_indices"):
        EmbeddingBagCollection(tables[1:2])(unequal)


def test_the_manuals_example_prints_what_it_says(capsys):
    (block,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/torchrec.md").read_text(), re.S)
    exec(block, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", block)
