"""Installs the latest commit with pip, and uses it outside the checkout."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import BUILD, ROOT, build_setting, run, save

ELSEWHERE = {"PYTHONPATH": ""}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    folder = tmp_path_factory.mktemp("wheel")
    options = ["--no-deps", "--no-cache-dir", "--wheel-dir", folder]
    # Optimizing, and the kernels that this build has compiled already, would take minutes.
    options += ["-Ccmake.build-type=Debug", f"-Ccmake.define.PUMICE_BUNDLES={BUILD}/kernels"]
    quick = {"PUMICE_TARGETS": build_setting("PUMICE_TARGETS"), "CFLAGS": "-DSIMD_COMPACT"}
    run(sys.executable, "-m", "pip", "wheel", *options, f"git+file://{ROOT}", env=quick | ELSEWHERE)
    (made,) = folder.iterdir()
    return made


@pytest.fixture(scope="module")
def programs(wheel):
    """The bin folder of an environment that has only Pumice and NumPy."""
    folder = wheel.with_name("environment")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run(*pip, "install", "--no-compile", wheel, f"numpy=={np.__version__}", env=ELSEWHERE)
    return folder / "bin"


def test_one_wheel_serves_every_python_and_has_its_types(wheel):
    assert "-cp310-abi3-" in wheel.name
    names = zipfile.ZipFile(wheel).namelist()
    assert {"pumice/py.typed", "pumice/_native.pyi"} <= set(names)
    assert "pumice/include/pumice/detail/type_table.h" in names
    assert [name for name in names if "libpumice.so" in name] == ["pumice/lib/libpumice.so.0"]


def test_the_main_job_runs_from_python_and_from_the_command(programs):
    table, indices = save("table", np.arange(12).reshape(4, 3), "f4"), save("indices", [[0, 3]])
    program = """
import numpy as np, pumice
pooled = pumice.embedding_bag(np.load("indices.npy"), np.load("table.npy"), mode="sum")
print(pumice.matmul(pooled, pooled.T).item(), pumice.__file__)"""
    result, origin = run(programs / "python", "-c", program, env=ELSEWHERE).stdout.split()
    assert result == "371.0"
    assert Path(origin).is_relative_to(programs.parent)

    command = programs / "pumice"
    run(command, "embed", "--table", table, "--indices", indices, "-o", "p.npy", env=ELSEWHERE)
    run(command, "gemm", "p.npy", "p.npy", "--trans-b", "-o", "out.npy", env=ELSEWHERE)
    assert np.load("out.npy").item() == 371


def test_the_command_finds_its_headers_and_layers(programs):
    for name in ("softmax_kernel.c", "softmax.h"):
        shutil.copy(ROOT / "examples" / name, name)
    command = programs / "pumice"
    run(command, "cc", "softmax_kernel.c", "--targets", "gfx1030", "-o", "k.pmk", env=ELSEWHERE)
    found = json.loads(run(command, "inspect", "--json", "k.pmk", env=ELSEWHERE).stdout)
    assert found["files"][0]["targets"] == ["gfx1030"]
    maps = run(
        command, "run", "--gemm", "always", "--", "cat", "/proc/self/maps", env=ELSEWHERE
    ).stdout
    for library in ("libpumice_rocblas.so", "libpumice.so.0"):
        assert f"site-packages/pumice/lib/{library}" in maps


def test_run_passes_on_nothing_of_pythons(programs):
    script = ["sh", "-c", "env; grep SigIgn /proc/self/status"]
    bare = ["env", "-i", f"PATH={os.environ['PATH']}"]
    assert (
        run(*bare, programs / "pumice", "run", "--", *script).stdout == run(*bare, *script).stdout
    )
