"""Starting the test programs, alone and under mpirun."""

import os
import re

import pytest
from support import BUILD, LOCAL_MPI, llvm, need_kernels, run, standin

MI300A = "gfx942:sramecc+:xnack+/228/i"


def is_sanitized():
    return "asan" in run(llvm("llvm-nm"), "-D", BUILD / "lib" / "libpumice.so").stdout


def built(path):
    if not (BUILD / path).exists():
        pytest.skip(f"{path} is not built: it needs MPI, or a Fortran compiler")
    return BUILD / path


def on_standin(gpus):
    """The stand-in's kernels do nothing, so its copies must all go to the engine."""
    need_kernels(re.match(r"\w+", gpus)[0])
    return standin(gpus, PUMICE_COPY="engine", STANDIN_LIBRARY=str(BUILD / "tests/libstandin.so"))


def mpirun(ranks, program, *arguments, env=None, launcher=None, leak_check=False):
    """Only a program that knows to leave MPI's own leaks out can be checked for leaks."""
    leaks = {} if leak_check else {"ASAN_OPTIONS": "detect_leaks=0"}
    launcher = launcher or os.environ.get("PUMICE_MPIRUN", "mpirun")
    settings = {**LOCAL_MPI, **leaks, **(env or {})}
    return run(launcher, "-n", ranks, program, *arguments, env=settings).stdout


def passes(ranks, program, *tests, **options):
    output = mpirun(ranks, program, *tests, leak_check=True, **options)
    assert [line for line in output.splitlines() if line.startswith("passed")] == [
        f"passed: {test}" for test in tests
    ]


def checksum(output):
    return float(output.split("checksum")[1])
