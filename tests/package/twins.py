"""A small model round each of Pumice's functions and modules, and its twin, which is made of
PyTorch's plainest operations. The two start from the same state, and are trained alike."""

import torch
from torch import nn

import pumice
import pumice.torch
from pumice.torch import EmbeddingStore, StoreOptimizer, Table

ROWS, WIDTH, RATE = 6, 4, 0.5


class Model(nn.Module):
    """From indices and floats, both shaped (batch, ROWS), to (batch, WIDTH)."""

    def __init__(self, layer, call):
        super().__init__()
        self.layer, self.call, self.optimizer = layer, call, None
        self.gain = nn.Parameter(torch.full((WIDTH,), 0.5))

    def forward(self, indices, x):
        return self.call(self.layer, indices, x) * self.gain


class Matrix(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(shape))


# Models are pickled, so their calls have names.
def our_matmul(layer, _, x):
    return pumice.matmul(x, layer.weight)


def our_einsum(layer, _, x):
    return pumice.einsum("bi,ij->bj", x, layer.weight)


def our_scaled_and_grouped(layer, indices, x):
    codes = indices.to(torch.int8)
    columns = torch.ones_like(layer.weight, dtype=torch.int8)
    scaled = pumice.scaled_matmul(codes, columns, x[:, :1] / 16, layer.weight[:1])
    ends = torch.full_like(indices[0, :2], ROWS // 2).cumsum(0, dtype=torch.int32)
    grouped = pumice.grouped_matmul(x, layer.weight, ends)
    return scaled.to(grouped.dtype) + grouped[0] + grouped[1]


def our_linear(layer, _, x):
    return layer(x)


def our_rows(layer, indices, x):
    return (layer(indices) * x.unsqueeze(-1)).sum(1)


def our_bags(layer, indices, x):
    return layer(indices, None, x)


def our_maxima(layer, indices, x):
    return layer(indices) * x[:, :1]


def our_store(layer, indices, x):
    return layer(indices.unsqueeze(0), None, x.unsqueeze(0))


def plain_matmul(layer, _, x):
    return x @ layer.weight


def plain_scaled_and_grouped(layer, indices, x):
    return (indices * x[:, :1] / 16) @ layer.weight[:1].expand(ROWS, -1) + x @ layer.weight


def plain_bags(layer, indices, x):
    return (layer.weight[indices] * x.unsqueeze(-1)).sum(1)


def plain_maxima(layer, indices, x):
    return layer.weight[indices].amax(1) * x[:, :1]


def table():
    return Matrix(ROWS, WIDTH)


def store():
    return EmbeddingStore({"items": Table(ROWS, WIDTH)}, learning_rate=RATE)


SUBJECTS = {  # Pumice's layer and call, then the twin's
    "matmul": (table, our_matmul, table, plain_matmul),
    "einsum": (table, our_einsum, table, plain_matmul),
    "scaled and grouped": (table, our_scaled_and_grouped, table, plain_scaled_and_grouped),
    "Linear": (
        lambda: pumice.torch.Linear(ROWS, WIDTH),
        our_linear,
        lambda: nn.Linear(ROWS, WIDTH),
        our_linear,
    ),
    "Embedding": (lambda: pumice.torch.Embedding(ROWS, WIDTH), our_rows, table, plain_bags),
    "bags": (
        lambda: pumice.torch.EmbeddingBag(ROWS, WIDTH, mode="sum"),
        our_bags,
        table,
        plain_bags,
    ),
    "maxima": (
        lambda: pumice.torch.EmbeddingBag(ROWS, WIDTH, mode="max"),
        our_maxima,
        table,
        plain_maxima,
    ),
    "store": (store, our_store, table, plain_bags),
    "StoreOptimizer": (store, our_store, table, plain_bags),
}
STORES = ("store", "StoreOptimizer")


def make(subject, is_ours, place):
    layer, call = SUBJECTS[subject][:2] if is_ours else SUBJECTS[subject][2:]
    model = Model(layer(), call).to(place)
    random = torch.Generator().manual_seed(0)
    for tensor in model.layer.state_dict().values():
        tensor.copy_(torch.randn(tensor.shape, generator=random))
    if is_ours and subject == "StoreOptimizer":
        model.optimizer = StoreOptimizer(model.layer)
    return model


def inputs(place, batch=3):
    random = torch.Generator().manual_seed(batch)
    indices = torch.randint(ROWS, (batch, ROWS), generator=random)
    return indices.to(place), torch.randn(batch, ROWS, generator=random).to(place)


def state(model):
    return [tensor.clone() for tensor in model.state_dict().values()]


def optimizers(model):
    return [torch.optim.SGD(model.parameters(), RATE), *filter(None, [model.optimizer])]


def step(model):
    """The model's state after a step on the gradients so far."""
    for optimizer in optimizers(model):
        optimizer.step()
        optimizer.zero_grad()
    return state(model)


def train(model, forward, indices, x):
    output = forward(indices, x.requires_grad_())
    output.float().sin().sum().backward()
    return output, x.grad, step(model)
