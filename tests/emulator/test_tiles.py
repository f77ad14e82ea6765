"""What only running GEMM's tiles on AMD's chips can show: their use of the LDS's banks and of
memory, and the order of their sums."""

import re
from pathlib import Path

import numpy as np
import pytest
from emulated import compile_kernel, last_counts, on_emulator, run_kernel
from support import need_kernels, pumice, save

HALF_TILES = ["256x256", "128x128", "64x64", "32x128", "16x128"]
WIDE_TILES = ["128x128", "64x64", "32x96", "16x128"]
KERNELS = {  # bf16 takes the same paths as f16
    ("gfx908", "f2"): [f"mfma-{tile}" for tile in HALF_TILES[1:]],
    **{(c, "f2"): [f"mfma-{tile}" for tile in HALF_TILES] for c in ("gfx90a", "gfx942", "gfx950")},
    **{(c, "f4"): [f"mfma-{tile}" for tile in WIDE_TILES] for c in ("gfx908", "gfx942", "gfx950")},
    **{(c, "f8"): [f"mfma-{tile}" for tile in WIDE_TILES] for c in ("gfx90a", "gfx950")},
    **{(c, "f2"): [f"wmma-{tile}" for tile in HALF_TILES] for c in ("gfx1100", "gfx1201")},
    **{(c, "f4"): ["fma-128x128", "fma-32x96"] for c in ("gfx1100", "gfx1201")},
}
LAYOUTS = ["NT", "TN"]  # between them, each operand lies each way
RANDOM = np.random.default_rng(1)


def multiply(chip, a, b, layout, *options):
    """The product in the sums' own type, and the counts of its kernel."""
    need_kernels(chip)
    words = [save("a", a.T.copy()), "--trans-a"] if layout[0] == "T" else [save("a", a)]
    words += [save("b", b.T.copy()), "--trans-b"] if layout[1] == "T" else [save("b", b)]
    words += ["--out-type=f32"] if a.dtype == np.float16 else []
    env = on_emulator(chip, EMULATED_COUNTS="counts", EMULATED_BANKS="1", EMULATED_STRICT="0")
    said = pumice("gemm", *words, *options, "-o", "c.npy", env=env).stdout
    return np.load("c.npy"), last_counts(), said


def draw(dtype, m, n, k):
    return (RANDOM.standard_normal(shape).astype(dtype) for shape in ((m, k), (k, n)))


@pytest.mark.parametrize(
    ("chip", "words", "cycles"),
    [
        ("gfx942", "t * 4", 0),
        ("gfx942", "0", 0),
        ("gfx942", "t * 32", 8 * 7),  # eight phases, each of eight lanes in one bank
        ("gfx942", "t % 16 * 36 + t / 16 % 4 * 4", 8),  # padding, which suits runs of eight lanes
        ("gfx950", "t * 32", 4 * 7),
        ("gfx1100", "t * 32", 8 * 7),
    ],
)
def test_the_emulator_counts_conflicts(chip, words, cycles):
    """`cycles` are those that 64 lanes lose in a read of 16 bytes."""
    body = f"""PUMICE_SHARED uint32_t lds[4096];
        *(PUMICE_IN_SHARED pumice_u32x4 *)&lds[4 * t] = words[t];
        pumice_barrier();
        ((pumice_u32x4 *)words)[t] = *(volatile PUMICE_IN_SHARED pumice_u32x4 *)&lds[{words}];"""
    env = {"EMULATED_COUNTS": "counts", "EMULATED_BANKS": "1"}
    run_kernel(compile_kernel(body, chip), "test", np.zeros(512, np.uint32), chip, **env)
    assert f" conflicts={2 * cycles} " in Path("counts").read_text()


@pytest.mark.parametrize(("chip", "dtype"), KERNELS)
def test_no_slice_has_a_bank_conflict_and_every_tile_gives_the_same_bits(chip, dtype):
    """More slices, some of them for the steady loop, add no conflict to those of the epilogue."""
    depth = 128 // np.dtype(dtype).itemsize
    a, b = draw(dtype, 24, 40, 3 * depth + 8)
    results = []
    for kernel in KERNELS[chip, dtype]:
        _, shallow, _ = multiply(chip, a[:, :8], b[:8], "NT", "--kernel", kernel)
        for layout in LAYOUTS:
            c, deep, _ = multiply(chip, a, b, layout, "--kernel", kernel)
            assert deep["lds"] > shallow["lds"]
            assert deep["conflicts"] == shallow["conflicts"], (kernel, layout)
            results.append(c.tobytes())
    assert np.allclose(c, a.astype(float) @ b.astype(float), atol=1e-3)
    assert len(set(results)) == 1


@pytest.mark.parametrize("chip", ["gfx908", "gfx942", "gfx950", "gfx1100", "gfx1201"])
def test_a_rows_bits_do_not_depend_on_the_rows_around_it(chip):
    """One row is alone, and unaligned when transposed. The others pass through several tiles."""
    a, b = draw("f2", 150, 24, 201)
    large, *_, small = KERNELS[chip, "f2"]
    whole, _, _ = multiply(chip, a, b, "TN", "--kernel", large)
    for rows, layout in ((slice(149, 150), "TT"), (slice(77, 112), "NN")):
        part, _, _ = multiply(chip, a[rows], b, layout, "--kernel", small)
        assert part.tobytes() == whole[rows].tobytes()


@pytest.mark.parametrize("chip", ["gfx942", "gfx1201"])
@pytest.mark.parametrize("rows", [3, 16, 32])
def test_decoding_uses_the_matrix_cores_and_reads_b_once(chip, rows):
    a, b = draw("f2", rows, 512, 512)
    _, counts, said = multiply(chip, a, b, "NT", "--explain")
    assert re.search(r"kernel: +(mf|wm)ma-(16|32)x128", said)
    assert counts["loaded"] == b.nbytes + 512 // 128 * 32 * a[0].nbytes
