"""The library's AMD kernels, on every target that the build has. `make test-amd` runs this."""

import pytest
from emulated import AMD_TARGETS, check_selftest, on_emulator, reachable_kernels
from support import pumice


def new_kernels(target):
    """Those whose machine code differs from what every earlier target runs."""
    earlier = AMD_TARGETS[: AMD_TARGETS.index(target)]
    return reachable_kernels(target).difference(*map(reachable_kernels, earlier))


@pytest.mark.parametrize("target", [target for target in AMD_TARGETS if new_kernels(target)])
def test_every_kernel_of_code_that_differs_runs_and_is_right(target):
    # test_families.py runs in the other order.
    check_selftest(target, new_kernels(target), EMULATED_REVERSE="1")


@pytest.mark.parametrize("target", AMD_TARGETS)
def test_shared_code_loads_and_is_right(target):
    said = pumice("selftest", "--cases=2", "--size=40", env=on_emulator(target)).stdout
    assert f"Kernels  {target}\n" in said
