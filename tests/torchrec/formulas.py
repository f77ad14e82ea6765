"""Trains TorchRec's plain modules on whole batches, by FBGEMM's formulas.

This is the reference for what FBGEMM's CPU kernels lack: Adam, decay in a table with one feature,
and replicated sequences. A rule takes the used rows, their gradient, their two moments and the
step's number, changes the moments, and gives the rows' change.
"""

import torch
import torchrec
from models import TABLES, Model, batch, table_configs

EPSILON, DECAY, BETA1, BETA2, FIRST_STEP = 0.01, 0.2, 0.8, 0.9, 10


def dense_sgd(_w, g, _m, _v, _step):
    return 0.1 * g


def adagrad(w, g, m, _v, step, l2):
    g = g + DECAY * w * l2
    m += g.square().mean(1, keepdim=True)
    return 0.1 / (1 + step) * (g / (m.sqrt() + EPSILON) + DECAY * w * (not l2))


def adam(w, g, m, v, step, by_row):
    t = FIRST_STEP + step + 1
    m.lerp_(g, 1 - BETA1)
    v.lerp_(g.square().mean(1, keepdim=True) if by_row else g.square(), 1 - BETA2)
    change = m / (1 - BETA1**t) / ((v / (1 - BETA2**t)).sqrt() + EPSILON)
    return 0.1 / (1 + step) * (change + DECAY * w)


def plain_model(setup):
    torch.manual_seed(0)
    is_bags = setup.kind == "bags"
    module = torchrec.EmbeddingBagCollection if is_bags else torchrec.EmbeddingCollection
    return Model(module(table_configs(setup)), "cpu")


def train_by_rule(model, setup, rule, steps):
    """Gives the moments by each table's name. A moment of a whole row is in all its columns."""
    weights = {key.split(".")[1]: weight for key, weight in model.sparse.named_parameters()}
    moments = {name: torch.zeros(2, *weight.shape) for name, weight in weights.items()}
    for step in steps:
        model.zero_grad()
        features = batch(setup, step)
        model(features).backward()
        model.bias.data -= 0.1 * model.bias.grad
        for name, weight in weights.items():
            rows = torch.cat([features[key].values() for key in TABLES[name][2]]).unique()
            used = moments[name][:, rows]
            weight.data[rows] -= rule(weight.data[rows], weight.grad[rows], *used, step)
            moments[name][:, rows] = used
    return moments
