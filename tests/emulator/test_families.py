"""The library's AMD kernels, on one emulated chip of each family."""

import pytest
from emulated import check_selftest
from support import need_kernels

# Vega has two, since only gfx906 has SRAM ECC. The emulator turns that on wherever a chip has it.
RDNA = ["gfx1010", "gfx1030", "gfx1100", "gfx1151", "gfx1201"]
VEGA_AND_CDNA = ["gfx900", "gfx906", "gfx908", "gfx90a", "gfx942", "gfx950"]


@pytest.mark.parametrize("chip", RDNA + VEGA_AND_CDNA)
def test_selftest_passes_and_runs_every_kernel(chip):
    need_kernels(chip)
    check_selftest(chip)
