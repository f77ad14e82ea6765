"""A sequence model on the MovieTweetings ratings, with Pumice and with plain PyTorch.

From a user's last films it tells the next one from a film drawn at random, and so looks one table
up three times a step. It has Adam, accumulation, clipping, autocast and a scheduler.
"""

import collections
import functools

import pytest
import torch
from support import data_file
from torch import nn

import pumice.torch

HISTORY, WIDTH, BATCH, STEPS, PARTS, RATE = 8, 32, 128, 60, 2, 0.03
EPSILON = 1e-12  # SparseAdam adds it before the correction for bias, and Adam after


@functools.cache
def sequences():
    """Every run of HISTORY + 1 films that one user rated in a row, in a fixed random order."""
    lines = data_file("clicks/movietweetings_100k_ratings.dat").read_text().splitlines()
    numbers, by_user = {}, collections.defaultdict(list)
    for user, film, _, _ in sorted(
        (line.split("::") for line in lines), key=lambda row: int(row[3])
    ):
        by_user[user].append(numbers.setdefault(film, len(numbers)))
    runs = torch.cat(
        [
            torch.tensor(films).unfold(0, HISTORY + 1, 1)
            for films in by_user.values()
            if len(films) > HISTORY
        ]
    )
    return runs[torch.randperm(len(runs), generator=torch.Generator().manual_seed(0))], len(numbers)


class Model(nn.Module):
    def __init__(self, films, kinds):
        super().__init__()
        torch.manual_seed(0)
        self.mix = kinds.Linear(HISTORY * WIDTH, WIDTH)
        first = torch.randn(films, WIDTH) / 10
        if kinds is nn:
            self.films = nn.Embedding.from_pretrained(first, freeze=False, sparse=True)
        else:
            options = {
                "mode": "none",
                "optimizer": "adam",
                "learning_rate": RATE,
                "epsilon": EPSILON,
            }
            self.films = kinds.EmbeddingStore([kinds.Table(films, WIDTH)], **options)
            self.films.weight(0).copy_(first)

    def forward(self, runs, others):
        history, chosen, other = (
            self.films(films[None]).view(BATCH, -1) for films in (runs[:, :-1], runs[:, -1], others)
        )
        taste = self.mix(history).float().tanh()
        return nn.functional.softplus((taste * (other - chosen)).sum(1)).mean()


def clip_sparse(parameters, most):
    """PyTorch's `clip_grad_norm_` takes no sparse gradient."""
    gradients = [parameter.grad for parameter in parameters]
    norm = torch.stack([gradient.to_dense().norm() for gradient in gradients]).norm()
    for gradient in gradients:
        gradient.mul_((most / (norm + 1e-6)).clamp(max=1))
    return norm


@functools.cache
def curves(kinds, place, compiles):
    """Each step's loss, and its gradient's norm."""
    runs, films = sequences()
    model, random = Model(films, kinds).to(place), torch.Generator().manual_seed(1)
    forward = (
        torch.compile(model, fullgraph=True, backend="inductor" if place == "cuda" else "aot_eager")
        if compiles
        else model
    )
    if kinds is nn:
        sparse, clip = (
            torch.optim.SparseAdam(model.films.parameters(), RATE, eps=EPSILON),
            clip_sparse,
        )
    else:
        sparse, clip = kinds.StoreOptimizer(model.films), nn.utils.clip_grad_norm_
    optimizers = [sparse, torch.optim.Adam(model.mix.parameters(), RATE / 10)]
    schedulers = [torch.optim.lr_scheduler.CosineAnnealingLR(one, STEPS) for one in optimizers]
    points = []
    for batches in runs[: STEPS * PARTS * BATCH].view(STEPS, PARTS, BATCH, -1).to(place):
        total = 0
        for batch in batches:
            others = torch.randint(films, (BATCH,), generator=random).to(place)
            with torch.autocast(place, torch.bfloat16):
                loss = forward(batch, others) / PARTS
            loss.backward()
            total += loss.detach()
        points.append([total.item(), clip(model.parameters(), 0.1).item()])
        for part in (*optimizers, *schedulers):
            part.step()
        model.zero_grad()
    return torch.tensor(points).T


@pytest.mark.parametrize("compiles", [False, True], ids=["eager", "compiled"])
def test_the_loss_curve_is_plain_pytorchs(place, compiles):
    torch.compiler.reset()
    losses, norms = curves(pumice.torch, place, compiles)
    their_losses, their_norms = curves(nn, place, False)
    gap = (losses - their_losses).abs().max()
    print(f"loss {losses[0]:.4f} to {losses[-1]:.4f}, at most {gap:.1e} from PyTorch's")
    torch.testing.assert_close(losses, their_losses, rtol=0, atol=3e-3)
    torch.testing.assert_close(norms, their_norms, rtol=3e-2, atol=0)
    assert losses[-5:].mean() < 0.7 * losses[0]
    assert (norms > 0.1).any()
