"""The rocBLAS layer, serving a program with AMD's kernels. `make test-amd` runs this."""

from pathlib import Path

import pytest
from emulated import EMULATOR, on_emulator
from support import BUILD, need_kernels, run

# The program's stand-in for rocBLAS also stands in for HIP and Pumice, so these go ahead of it.
PRELOADED = [BUILD / "lib" / "libpumice_rocblas.so", BUILD / "lib" / "libpumice.so", EMULATOR]


@pytest.mark.parametrize("chip", ["gfx1010", "gfx906", "gfx90a", "gfx1100"])
def test_every_routine_gives_the_right_products(chip):
    need_kernels(chip)
    env = on_emulator(chip, LD_PRELOAD=" ".join(map(str, PRELOADED)), EMULATED_COUNTS="counts")
    said = run(BUILD / "tests" / "rocblas_caller", env={**env, "PUMICE_ROCBLAS": chip}).stdout
    assert said.endswith(" products are right\n")
    assert len(Path("counts").read_text().splitlines()) >= int(said.split()[0]) > 0
