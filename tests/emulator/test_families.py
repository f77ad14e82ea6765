"""The library's AMD kernels, on one emulated chip of each family."""

import pytest
from emulated import RUN_FORWARDS, RUN_IN_REVERSE, check_selftest
from support import need_kernels


@pytest.mark.parametrize("chip", RUN_FORWARDS + RUN_IN_REVERSE)
def test_selftest_passes_and_runs_every_kernel(chip):
    need_kernels(chip)
    check_selftest(chip, EMULATED_REVERSE=str(int(chip in RUN_IN_REVERSE)))
