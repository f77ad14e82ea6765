"""The library's AMD kernels, on every target that the build has. `make test-amd` runs this."""

import pytest
from emulated import (
    AMD_TARGETS,
    RUN_FORWARDS,
    RUN_IN_REVERSE,
    check_selftest,
    on_emulator,
    reachable_kernels,
)
from support import pumice


def new_kernels(target):
    """Those whose machine code neither test_families.py nor an earlier target runs."""
    families = [chip for chip in RUN_FORWARDS + RUN_IN_REVERSE if chip in AMD_TARGETS]
    earlier = families + AMD_TARGETS[: AMD_TARGETS.index(target)]
    return reachable_kernels(target).difference(*map(reachable_kernels, earlier))


@pytest.mark.parametrize("target", [target for target in AMD_TARGETS if new_kernels(target)])
def test_every_kernel_of_code_that_differs_runs_and_is_right(target):
    check_selftest(target, new_kernels(target))


@pytest.mark.parametrize("target", AMD_TARGETS)
def test_shared_code_loads_and_is_right(target):
    """This kernel has a module for each type: the chip's own in f16, and else its family's."""
    options = ["--kernel=portable-64x64", "--cases=2", "--size=40"]
    assert f"Kernels  {target}\n" in pumice("selftest", *options, env=on_emulator(target)).stdout
