"""GPT-2 with the 48 linear layers of its blocks in 8 bits, on the CPU, beside PyTorch in f32.

The model is openai-community/gpt2, from Hugging Face or the folder $PUMICE_TEST_GPT2. The text is
the first 1,024 tokens of gpt2_prose.txt, which must not change.
`pytest -s` prints the losses.
"""

import os
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from support import ROOT
from tokenizers import Tokenizer
from torch.nn import functional

import pumice

BLOCKS, HEADS, TOKENS = 12, 12, 1024
INT8, E4M3, WHOLE = torch.int8, torch.float8_e4m3fn, None

# The type, then the rows and columns that share a scale in the activations and in the weights.
RECIPES = {
    "int8 by row": (INT8, (1, WHOLE), (WHOLE, 1)),
    "int8 by block": (INT8, (1, 128), (128, 1)),
    "int8 weights": (INT8, None, (WHOLE, 1)),
    "fp8 by tensor": (E4M3, (WHOLE, WHOLE), (WHOLE, WHOLE)),
    "fp8 by row": (E4M3, (1, WHOLE), (WHOLE, 1)),
    "fp8 by block": (E4M3, (1, 128), (128, 128)),
    "fp8 weights": (E4M3, None, (WHOLE, 1)),
}


def model_file(name):
    folder = os.environ.get("PUMICE_TEST_GPT2")
    return Path(folder, name) if folder else hf_hub_download("openai-community/gpt2", name)


@pytest.fixture(scope="module")
def weights():
    return load_file(model_file("model.safetensors"))


@pytest.fixture(scope="module")
def tokens():
    tokenizer = Tokenizer.from_file(str(model_file("tokenizer.json")))
    text = (ROOT / "tests/real/gpt2_prose.txt").read_text()
    return torch.tensor(tokenizer.encode(text).ids[:TOKENS])


def quantize(matrix, dtype, block):
    """The codes, and the scales that bring each block's largest value to the type's."""
    rows, columns = (size or whole for size, whole in zip(block, matrix.shape, strict=True))
    blocks = matrix.unflatten(1, (-1, columns)).unflatten(0, (-1, rows))
    largest = (torch.iinfo if dtype == INT8 else torch.finfo)(dtype).max
    scales = blocks.abs().amax((1, 3), keepdim=True) / largest
    codes = (blocks / scales).round() if dtype == INT8 else blocks / scales
    return codes.reshape(matrix.shape).to(dtype), scales.squeeze((1, 3))


def loss(weights, tokens, linear):
    """The mean cross-entropy of each next token. `linear` takes x, a (k, n) matrix and a bias."""

    def layer(name, x):
        return linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name, x):
        gain, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return functional.layer_norm(x, gain.shape, gain, bias)

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][: len(tokens)]
    for block in (f"h.{number}" for number in range(BLOCKS)):
        heads = layer(f"{block}.attn.c_attn", norm(f"{block}.ln_1", x)).unflatten(
            1, (3, 1, HEADS, -1)
        )
        mixed = functional.scaled_dot_product_attention(*heads.movedim(0, 3), is_causal=True)
        x = x + layer(f"{block}.attn.c_proj", mixed[0].transpose(0, 1).flatten(1))
        hidden = layer(f"{block}.mlp.c_fc", norm(f"{block}.ln_2", x))
        x = x + layer(f"{block}.mlp.c_proj", functional.gelu(hidden, approximate="tanh"))
    logits = norm("ln_f", x[:-1]) @ weights["wte.weight"].T
    return functional.cross_entropy(logits, tokens[1:]).item()


@pytest.fixture(scope="module")
def f32_loss(weights, tokens):
    found = loss(weights, tokens, lambda x, weight, bias: x @ weight + bias)
    assert 2 < found < 5.5  # a model that was put together wrongly would be near log(50257), 10.8
    return found


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_loss_stays_within_2_percent(weights, tokens, f32_loss, recipe):
    dtype, x_block, weight_block = RECIPES[recipe]

    def linear(x, weight, bias):
        a, a_scale = quantize(x, dtype, x_block) if x_block else (x.half(), None)
        b, b_scale = quantize(weight, dtype, weight_block)
        return pumice.scaled_matmul(a, b, a_scale, b_scale, bias, out_dtype=torch.float32)

    found = loss(weights, tokens, linear)
    print(f"\n{recipe}: {found:.4f}, {found / f32_loss - 1:+.2%} from f32's {f32_loss:.4f}")
    assert found == pytest.approx(f32_loss, rel=0.02)
