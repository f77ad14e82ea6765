"""GEMM's modules for 8-bit operands, which choose their instructions and their conversions at run
time. `pumice selftest` launches each module, and these tests reach each choice within it."""

import re
from pathlib import Path

import numpy as np
import pytest
from emulated import last_counts, on_emulator
from support import need_kernels, pumice, safetensors_bytes, save

RANDOM = np.random.default_rng(1)
CODES = np.arange(256, dtype=np.uint8)


def fp8_values(fraction_bits, bias, nans, infinities=()):
    exponent, fraction = np.divmod(CODES.astype(int) % 128, 2**fraction_bits)
    values = ((exponent > 0) + fraction / 2**fraction_bits) * 2.0 ** (exponent.clip(1) - bias)
    values[list(infinities)] = np.inf
    values[list(nans)] = np.nan
    return np.where(CODES < 128, values, -values)


# What each code stands for, by the type's name in safetensors. Halves get 256 small integers.
VALUES = {
    "I8": CODES.view(np.int8).astype(float),
    "F8_E4M3": fp8_values(3, 7, [0x7F, 0xFF]),
    "F8_E5M2": fp8_values(2, 15, [0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF], [0x7C, 0xFC]),
    "F8_E4M3FNUZ": fp8_values(3, 8, [0x80]),
    "F8_E5M2FNUZ": fp8_values(2, 16, [0x80]),
    "F16": CODES - 0.0,
    "BF16": CODES - 0.0,
}
I8, E4M3, E5M2, E4M3_FNUZ, E5M2_FNUZ, F16, BF16 = VALUES


def save_codes(name, dtype, codes):
    halves = {F16: codes.astype("f2"), BF16: (codes.astype("f4").view("u4") >> 16).astype("u2")}
    data = halves.get(dtype, codes).tobytes()
    header = {name: {"dtype": dtype, "shape": codes.shape, "data_offsets": [0, len(data)]}}
    Path(f"{name}.safetensors").write_bytes(safetensors_bytes(header, data))
    return f"{name}.safetensors"


def multiply(chip, types, a, b, *options, layout="NT"):
    """`a` and `b` are codes, by line and then by k."""
    need_kernels(chip)
    words = [
        save_codes("a", types[0], a.T if layout[0] == "T" else a),
        save_codes("b", types[1], b if layout[1] == "T" else b.T),
        *(f"--trans-{name}" for name, way in zip("ab", layout, strict=True) if way == "T"),
    ]
    env = on_emulator(chip, EMULATED_COUNTS="counts", EMULATED_BANKS="1", EMULATED_STRICT="0")
    return pumice("gemm", *words, "--out-type=f32", *options, "-o", "c.npy", env=env)


def draw(dtype, lines, k):
    """Codes of moderate values, whose products and sums f32 holds exactly."""
    size = np.abs(VALUES[dtype])
    return RANDOM.choice(CODES[(size >= 1) & (size <= 16)], (lines, k))


def pairs_of(first, second):
    return [(a, b) for a in (first, second) for b in (first, second)]


def family(chip):
    return "mfma" if chip.startswith("gfx9") else "wmma"


# Every instruction of each chip, and then every format widened: to f16, and on gfx90a to bf16.
WIDENED = [(I8, F16), (E4M3, BF16), (E5M2, E4M3_FNUZ), (E4M3_FNUZ, E5M2), (E5M2_FNUZ, E4M3)]
PAIRS = {
    "gfx908": [(I8, I8), (BF16, I8)],
    "gfx90a": [(I8, I8), *WIDENED],
    "gfx942": [(I8, I8), *pairs_of(E4M3_FNUZ, E5M2_FNUZ), (E4M3, E4M3)],
    "gfx950": [(I8, I8), *pairs_of(E4M3, E5M2)],
    "gfx1100": [(I8, I8), (E4M3, E4M3)],
    "gfx1201": [(I8, I8), *pairs_of(E4M3, E5M2), *WIDENED],
}


@pytest.mark.parametrize("chip", PAIRS)
def test_every_code_has_its_value_in_every_instruction(chip):
    """A's first k has every code, and is all that B's first line takes. The rest of k is deep
    enough for the steady loop."""
    for types in PAIRS[chip]:
        a, b = draw(types[0], 256, 400), draw(types[1], 5, 400)
        a[:, 0], b[0, 1:] = CODES, 0
        multiply(chip, types, a, b, "--kernel", f"{family(chip)}-128x128")
        with np.errstate(invalid="ignore"):
            expected = np.einsum("ik,jk->ij", VALUES[types[0]][a], VALUES[types[1]][b])
        found = np.load("c.npy")
        np.testing.assert_allclose(found[:, 0], expected[:, 0], rtol=2e-5, err_msg=str(types))
        np.testing.assert_allclose(found, expected, rtol=2e-5, atol=0.02, err_msg=str(types))


@pytest.mark.parametrize("chip", ["gfx942", "gfx950", "gfx1100", "gfx1201"])
@pytest.mark.parametrize("types", [(I8, I8), (BF16, E4M3)], ids=["bytes", "widened"])
def test_scales_by_blocks_give_the_same_bits_in_every_tile_and_layout(chip, types):
    """And more slices add no bank conflict to those of the epilogue."""
    a, b = draw(types[0], 24, 272), draw(types[1], 40, 272)
    scales = RANDOM.random((40, 3), np.float32)
    results = set()
    for tile in ("32x128", "128x128"):
        kernel = f"--kernel={family(chip)}-{tile}"
        conflicts = set()
        for layout in ("NT", "TN"):
            scale = save("s", scales if layout == "NT" else scales.T.copy())
            multiply(chip, types, a, b, kernel, "--b-scale", scale, layout=layout)
            results.add(np.load("c.npy").tobytes())
            conflicts.add(last_counts()["conflicts"])
        found = np.load("c.npy")
        multiply(chip, types, a[:, :16], b[:, :16], kernel)
        assert conflicts == {last_counts()["conflicts"]}
    weights = VALUES[types[1]][b] * scales.repeat(128, 1)[:, :272]
    np.testing.assert_allclose(found, VALUES[types[0]][a] @ weights.T, atol=0.01)
    assert len(results) == 1


@pytest.mark.parametrize("chip", ["gfx942", "gfx1100"])
def test_decoding_reads_each_byte_of_the_weights_once(chip):
    a, b = draw(BF16, 16, 512), draw(E4M3, 512, 512)
    said = multiply(chip, (BF16, E4M3), a, b, "--explain").stdout
    assert re.search(r"kernel: +(mf|wm)ma-32x128", said)
    assert last_counts()["loaded"] == b.size + 512 // 128 * 32 * 2 * 512


def test_an_mi200_keeps_the_least_values_of_e5m2_beside_f16():
    """Its matrix cores would take them for subnormals, and so for zero."""
    multiply("gfx90a", (F16, E5M2), np.ones((64, 64), np.uint8), np.ones((128, 64), np.uint8))
    assert (np.load("c.npy") == 64 * 2.0**-16).all()
