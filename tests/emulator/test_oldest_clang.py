"""What the oldest supported clang compiles must load and run too."""

import shutil

import numpy as np
import pytest
from emulated import compile_kernel, run_kernel


@pytest.mark.skipif(not shutil.which("clang-19"), reason="clang-19 is not installed")
@pytest.mark.parametrize(
    "target", ["gfx1010", "gfx906", "gfx940", "gfx1100", "gfx1201", "gfx10-3-generic"]
)
@pytest.mark.parametrize("options", [[], ["--by-family"]], ids=["alone", "by_family"])
def test_a_kernel_is_found_and_runs(target, options):
    bundle = compile_kernel("words[t] += t;", target, "--clang=clang-19", *options)
    ones = np.ones(128, np.uint32)
    assert run_kernel(bundle, "test", ones, target) == list(range(1, 129))
