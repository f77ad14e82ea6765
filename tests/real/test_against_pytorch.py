"""The command on a real model and real ratings, beside PyTorch. `make test-real` runs these.

The model is sentence-transformers/all-MiniLM-L6-v2, from Hugging Face or the folder
$PUMICE_TEST_MODEL. The text is this project's own public headers.
"""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from support import ROOT, pumice, ratings_as_bags, save
from tokenizers import Tokenizer

WORDS = "embeddings.word_embeddings.weight"
DENSE = "encoder.layer.0.intermediate.dense.weight"
TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

pytestmark = pytest.mark.parametrize("kind", TYPES)


def model_file(name):
    folder = os.environ.get("PUMICE_TEST_MODEL")
    if folder:
        return Path(folder, name)
    return hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", name)


@pytest.fixture(scope="module")
def weights():
    return load_file(model_file("model.safetensors"))


@pytest.fixture(scope="module")
def sentences():
    """Token numbers, and where each line starts. Blank lines make empty bags."""
    tokenizer = Tokenizer.from_file(str(model_file("tokenizer.json")))
    tokenizer.no_padding()
    lines = "".join(
        path.read_text() for path in sorted(ROOT.glob("include/pumice/*.h"))
    ).splitlines()
    tokens = [tokenizer.encode(line, add_special_tokens=False).ids for line in lines]
    assert sum(map(len, tokens)) > 1000
    return np.concatenate(tokens).astype(np.int64), np.cumsum([0, *map(len, tokens)])[:-1]


def result_of(*arguments):
    pumice(*arguments, "-o", "out.safetensors")
    return load_file("out.safetensors")["output"]


def assert_agrees(found, exact, kind):
    """`exact` is PyTorch's answer in float64, from the same rounded inputs."""
    assert found.dtype == TYPES[kind]
    slack = 2e-6 * exact.abs().max().item()
    torch.testing.assert_close(found.double(), exact, rtol=torch.finfo(found.dtype).eps, atol=slack)


def pytorch_bags(table, kind, indices, starts, **options):
    rounded = table.to(TYPES[kind]).double()
    indices, starts = torch.from_numpy(indices), torch.from_numpy(starts)
    return torch.nn.functional.embedding_bag(indices, rounded, starts, **options)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_pooled_word_embeddings(weights, sentences, device, kind, mode):
    tokens, starts = sentences
    found = result_of(
        *("embed", "--table", f"{model_file('model.safetensors')}:{WORDS}", "--type", kind),
        *("--indices", save("i", tokens), "--offsets", save("o", starts), "--starts"),
        *("--mode", mode, "--device", device),
    )
    assert_agrees(found, pytorch_bags(weights[WORDS], kind, tokens, starts, mode=mode), kind)


def test_users_as_bags_of_rated_movies(weights, device, kind):
    movies, offsets, ratings = ratings_as_bags()
    table = weights[WORDS][: movies.max() + 1].to(TYPES[kind]).contiguous()
    save_file({"movies": table}, "t.safetensors")
    found = result_of(
        *("embed", "--table", "t.safetensors", "--indices", save("i", movies)),
        *("--offsets", save("o", offsets), "--weights", save("w", ratings), "--device", device),
    )
    scale = torch.from_numpy(ratings).double()
    exact = pytorch_bags(table, kind, movies, offsets[:-1], mode="sum", per_sample_weights=scale)
    assert_agrees(found, exact, kind)


def test_a_dense_layer(weights, sentences, device, kind):
    inputs = pytorch_bags(weights[WORDS], "f32", *sentences, mode="mean").float()
    found = result_of(
        *("gemm", save("x", inputs.numpy()), f"{model_file('model.safetensors')}:{DENSE}"),
        *("--trans-b", "--type", kind, "--device", device),
    )
    rounded = [matrix.to(TYPES[kind]).double() for matrix in (inputs, weights[DENSE])]
    assert_agrees(found, torch.nn.functional.linear(*rounded), kind)
