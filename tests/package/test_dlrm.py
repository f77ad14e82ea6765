"""The example's loss curve, with Pumice's tables and with PyTorch's."""

import numpy as np
import pytest
import torch
from support import ROOT, data_file

SWAP = "EmbeddingBag = pumice.torch.EmbeddingBag"


@pytest.mark.parametrize("rows", ["made up", "criteo_sample.txt", "criteo_train_tiny.csv"])
def test_swapping_one_line_keeps_the_loss_curve(place, rows, monkeypatch, capsys):
    files = [] if rows == "made up" else [str(data_file(f"clicks/{rows}"))]
    monkeypatch.setattr("sys.argv", ["dlrm.py", *files])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: place == "cuda")
    source, curves = (ROOT / "examples/dlrm.py").read_text(), []
    assert source.count(SWAP) == 1
    for text in (source, source.replace(SWAP, "EmbeddingBag = torch.nn.EmbeddingBag")):
        exec(text, {"__name__": "__main__"})
        curves.append(np.array(capsys.readouterr().out.split(), float))
    np.testing.assert_allclose(*curves, rtol=1e-4)
    assert curves[0][-2:].mean() < curves[0][0]
