"""The steady loops of GEMM's large tiles on AMD's chips, as counted in their code objects.

docs/amd-kernels.md has the counts. tests/emulator/test_tiles.py has those that need addresses."""

import re
from functools import cache

import pytest
from amd_code import kernel_facts, steady_loops, waves_per_simd
from support import BUILD, bundle_images, need_kernels

CDNA = ["gfx908", "gfx90a", "gfx942", "gfx950"]
RDNA = ["gfx1100", "gfx1151", "gfx1201"]
HALVES = ["f16", "bf16"]
LARGE_TILES = [
    *((chip, "mfma", dtype, 128) for chip in CDNA for dtype in [*HALVES, "f32"]),
    *((chip, "mfma", "f64", 128) for chip in CDNA[1:]),
    *((chip, "mfma", dtype, 256) for chip in CDNA[1:] for dtype in HALVES),
    *((chip, "wmma", dtype, side) for chip in RDNA for dtype in HALVES for side in (128, 256)),
]


@cache
def images(module):
    return bundle_images(BUILD / "kernels" / f"gemm_{module}.pmk")


def code_of(module, chip):
    need_kernels(chip)
    return images(module)[chip]


def instruction_depth(chip, dtype):
    """The k of the chip's fastest instruction with 16 x 16 sums."""
    if dtype not in HALVES:
        return 4
    return 32 if chip == "gfx950" else 8 if (chip, dtype) == ("gfx908", "bf16") else 16


@pytest.mark.parametrize(("chip", "family", "dtype", "side"), LARGE_TILES)
def test_a_large_tile_does_little_but_multiply(chip, family, dtype, side):
    code = code_of(f"{family}_{dtype}_{side}x{side}", chip)
    facts = kernel_facts(code)["gemm"]
    assert waves_per_simd(facts, chip) >= 2
    waves = int(facts["max_flat_workgroup_size"]) // int(facts["wavefront_size"])
    depth = 1024 // int(re.sub(r"\D", "", dtype))
    loops = steady_loops(code)
    for loop in loops:
        assert loop["matrix"] * waves == (side // 16) ** 2 * depth // instruction_depth(chip, dtype)
        assert loop["vector"] == loop["multiply"] == loop["other_access"] == 0
        assert (loop["wide_load"], loop["branch"]) == (8, 1)

    # There is a loop for each layout. An instruction writes one register, so transposing the four
    # loads of an MN-major operand of halves takes at least 16.
    least = [0, 16, 16, 32] if dtype in HALVES else [0] * 4
    assert sorted(loop["transpose"] for loop in loops) == least


# The k of each of a chip's 8-bit instructions: that for int8, and four for pairs of fp8 formats.
BYTE_DEPTHS = {
    "gfx90a": [16],
    "gfx942": [32] * 5,
    "gfx950": [64, *[128] * 4],
    "gfx1100": [16],
    "gfx1151": [16],
    "gfx1201": [16] * 5,
}


@pytest.mark.parametrize("chip", BYTE_DEPTHS)
def test_each_eight_bit_instruction_has_a_loop_that_does_little_else(chip):
    family, waves = ("mfma", 4) if chip in CDNA else ("wmma", 8)
    loops = steady_loops(code_of(f"{family}_i8_128x128", chip))
    assert sorted(8 * 8 * 128 // (loop["matrix"] * waves) for loop in loops) == BYTE_DEPTHS[chip]
    for loop in loops:
        assert loop["vector"] == loop["multiply"] == loop["other_access"] == loop["transpose"] == 0
        assert (loop["wide_load"], loop["branch"]) == (8, 1)


@pytest.mark.parametrize("chip", CDNA + RDNA)
def test_the_tiles_for_eight_bits_have_two_waves_a_simd(chip):
    for module in ("i8_128x128", "i8_32x128", "f16_i8_128x128", "f16_i8_32x128"):
        facts = kernel_facts(code_of(f"{'mfma' if chip in CDNA else 'wmma'}_{module}", chip))
        assert waves_per_simd(facts["gemm"], chip) >= 2, module


@pytest.mark.parametrize("chip", RDNA)
@pytest.mark.parametrize(("rows", "columns"), [(128, 128), (32, 96)])
def test_every_fma_in_f32_is_paired(chip, rows, columns):
    code = code_of(f"fma_f32_{rows}x{columns}", chip)
    facts = kernel_facts(code)["gemm"]
    assert waves_per_simd(facts, chip) >= 2
    (loop,) = steady_loops(code)
    assert 2 * loop["paired_fma"] * int(facts["max_flat_workgroup_size"]) == rows * columns * 16
    assert loop["fma"] == loop["vector"] == loop["multiply"] == loop["other_access"] == 0
    assert (loop["wide_load"], loop["branch"]) == (8, 1)


@pytest.mark.parametrize("chip", ["gfx900", "gfx906", *CDNA])
def test_the_portable_kernel_has_two_waves_a_simd(chip):
    modules = [f"{dtype}_{side}x{side}" for dtype in [*HALVES, "f32"] for side in (64, 128)]
    for module in [*modules, "f64_64x64", "i8_64x64", "f16_i8_64x64"]:
        facts = kernel_facts(code_of(f"portable_{module}", chip))["gemm"]
        assert waves_per_simd(facts, chip) >= 2, module


@pytest.mark.parametrize("chip", ["gfx906", "gfx942", "gfx1100"])
def test_the_kernels_for_embeddings_have_two_waves_a_simd(chip):
    need_kernels(chip)
    folder = BUILD / "kernels"
    bundles = [path for name in ("embed", "sort", "train") for path in folder.glob(f"{name}*.pmk")]
    assert bundles
    for bundle in bundles:
        for name, facts in kernel_facts(bundle_images(bundle)[chip]).items():
            assert waves_per_simd(facts, chip) >= 2, (bundle.name, name)
