"""Trains a small DLRM on Criteo's click rows, and prints each step's loss.

Usage: dlrm.py [CSV]; without a file, the rows are made up. Only one line names Pumice.
"""

import csv
import math
import sys
import zlib
from pathlib import Path

import torch
from torch import Tensor, nn

import pumice.torch

EmbeddingBag = pumice.torch.EmbeddingBag  # was: torch.nn.EmbeddingBag

DENSE, SPARSE, ROWS, WIDTH = 13, 26, 5000, 16
BATCH, EPOCHS = 100, 3
Rows = tuple[Tensor, Tensor, Tensor]  # labels, dense features, and categories, where 0 is none


def read_rows(path: Path) -> Rows:
    with path.open(newline="") as file:
        lines = [line[-1 - DENSE - SPARSE :] for line in list(csv.reader(file))[1:]]
    labels = [float(line[0]) for line in lines]
    dense = [[math.log1p(max(float(x or 0), 0)) for x in line[1:-SPARSE]] for line in lines]
    hashed = [
        [1 + zlib.crc32(x.encode()) % (ROWS - 1) if x else 0 for x in line[-SPARSE:]]
        for line in lines
    ]
    return torch.tensor(labels), torch.tensor(dense), torch.tensor(hashed)


def make_up_rows(count: int) -> Rows:
    categories = (ROWS ** torch.rand(count, SPARSE)).long() - 1
    return (categories[:, 0] % 3 == 0).float(), torch.rand(count, DENSE), categories


class Dlrm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(
            EmbeddingBag(ROWS, WIDTH, mode="sum", padding_idx=0) for _ in range(SPARSE)
        )
        for parameter in self.tables.parameters():
            parameter.data *= 0.1
        pairs = (SPARSE + 1) * SPARSE // 2
        self.bottom = nn.Sequential(nn.Linear(DENSE, 64), nn.ReLU(), nn.Linear(64, WIDTH))
        self.top = nn.Sequential(nn.Linear(WIDTH + pairs, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, dense: Tensor, categories: Tensor) -> Tensor:
        bottom = self.bottom(dense)
        bags = [table(categories[:, [number]]) for number, table in enumerate(self.tables)]
        vectors = torch.stack([bottom, *bags], dim=1)
        first, second = torch.tril_indices(SPARSE + 1, SPARSE + 1, -1)
        interactions = (vectors @ vectors.mT)[:, first, second]
        logits: Tensor = self.top(torch.cat([bottom, interactions], dim=1))
        return logits[:, 0]


def main() -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    rows = read_rows(Path(sys.argv[1])) if sys.argv[1:] else make_up_rows(2000)
    model = Dlrm().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    for _ in range(EPOCHS):
        for labels, dense, categories in zip(
            *(x.to(device).split(BATCH) for x in rows), strict=True
        ):
            loss = nn.functional.binary_cross_entropy_with_logits(model(dense, categories), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"{loss.item():.7f}")


if __name__ == "__main__":
    main()
