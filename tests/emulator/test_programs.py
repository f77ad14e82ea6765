"""The rocBLAS layer and the C tests, with AMD's kernels. `make test-amd` runs this."""

from pathlib import Path

import pytest
from emulated import EMULATOR, on_emulator
from support import BUILD, need_kernels, run

# The chip that the layer was written for, and one with each quirk: ECC, flushing, inexact sums.
CHIPS = ["gfx1010", "gfx906", "gfx90a", "gfx1100"]

# The program's stand-in for rocBLAS also stands in for HIP and Pumice, so these go ahead of it.
PRELOADED = [BUILD / "lib" / "libpumice_rocblas.so", BUILD / "lib" / "libpumice.so", EMULATOR]


@pytest.mark.parametrize(("chip", "words"), [*((chip, []) for chip in CHIPS), (CHIPS[0], ["gemv"])])
def test_the_rocblas_layer_gives_the_right_products(chip, words):
    need_kernels(chip)
    env = on_emulator(chip, LD_PRELOAD=" ".join(map(str, PRELOADED)), EMULATED_COUNTS="counts")
    said = run(
        BUILD / "tests" / "rocblas_caller", *words, env={**env, "PUMICE_ROCBLAS": chip}
    ).stdout
    assert said.endswith(" products are right\n")
    assert len(Path("counts").read_text().splitlines()) >= int(said.split()[0]) > 0


def run_c_test(name, chip):
    need_kernels(chip)
    said = run(BUILD / "tests" / f"test_{name}", env=on_emulator(chip)).stdout
    assert f"On hip:0, Emulated {chip}" in said


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(
    "name", ["gemm", "gemm_extremes", "gemm_invariance", "contract", "embed", "kernels", "math"]
)
def test_the_c_tests_of_arithmetic_pass(name, chip):
    run_c_test(name, chip)


@pytest.mark.parametrize(
    "name", ["runtime", "arena", "train", "store", "checkpoint", "gemm_8bit", "gemm_ends"]
)
def test_the_other_c_tests_pass(name):
    run_c_test(name, CHIPS[0])
