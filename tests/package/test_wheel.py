"""Makes the wheel in both ways, and uses it outside the checkout.

`make wheel` gives one for other machines, from an sdist. pip builds one for this machine, from git.
"""

import json
import os
import platform
import re
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import BUILD, ROOT, built_targets, llvm, run, save, search_paths

ELSEWHERE = {"PYTHONPATH": ""}
UNOPTIMIZED = "cmake.build-type=None"  # optimizing would take minutes
QUICK = {"CFLAGS": "-DSIMD_COMPACT", **ELSEWHERE}
FETCHED_SYSROOT = ROOT / f"build/wheel/conda/{platform.machine()}-conda-linux-gnu/sysroot"


def install(folder, *arguments, env):
    """The bin folder of a new environment that has only Pumice and NumPy."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run(*pip, "install", "--no-compile", *arguments, f"numpy=={np.__version__}", env=env)
    return folder / "bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    if "SYSROOT" not in os.environ and not any(map(shutil.which, ("micromamba", "mamba", "conda"))):
        pytest.skip("glibc 2.28 comes by micromamba, or from $SYSROOT, and there is neither")
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "scripts/wheel", BUILD, folder, f"-C{UNOPTIMIZED}", env=QUICK)
    assert len(list(folder.glob("pumice-*.tar.gz"))) == 1
    (made,) = folder.glob("*.whl")
    return made


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("from_wheel"), wheel, env=ELSEWHERE)


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    arguments = ("--no-cache-dir", f"--config-settings={UNOPTIMIZED}", f"git+file://{ROOT}")
    env = {"PUMICE_TARGETS": "none", **QUICK}
    return install(tmp_path_factory.mktemp("from_git"), *arguments, env=env)


@pytest.fixture(params=["from_wheel", "from_git"])
def programs(request):
    return request.getfixturevalue(request.param)


def package(programs):
    return next(programs.parent.glob("lib/python*/site-packages/pumice"))


def binaries(programs):
    return [package(programs) / "bin/pumice", *package(programs).rglob("*.so*")]


# ---- What the wheel holds ----


def test_one_small_wheel_serves_every_python_and_has_its_types(wheel):
    assert wheel.name.endswith(f"-cp310-abi3-manylinux_2_28_{platform.machine()}.whl")
    assert wheel.stat().st_size < 30_000_000
    names = zipfile.ZipFile(wheel).namelist()
    assert {"pumice/py.typed", "pumice/_native.pyi"} <= set(names)
    assert "pumice/include/pumice/detail/type_table.h" in names
    assert [name for name in names if "libpumice.so" in name] == ["pumice/lib/libpumice.so.0"]


def test_it_has_the_licences_of_what_is_linked_in(wheel):
    if not Path("/usr/share/doc/libzstd-dev/copyright").exists():
        pytest.skip("this system does not keep licences where Debian does")
    names = {Path(name).stem for name in zipfile.ZipFile(wheel).namelist() if "/licenses/" in name}
    assert {"LICENSE", "libzstd", "zlib1g", "libjansson"} <= names


def test_the_kernels_are_there_once_and_serve_the_command(from_wheel):
    if "cpu" not in " ".join(built_targets()):
        pytest.skip("PUMICE_TARGETS lacks cpu")
    bundle = (BUILD / "kernels/move.pmk").read_bytes()
    assert sum(file.read_bytes().count(bundle) for file in binaries(from_wheel)) == 1
    a = save("a", [[1, 2, 3]], "f4")
    product = ("gemm", a, a, "--trans-b", "--device=cpu:wave32", "-o", "out.npy")
    run(from_wheel / "pumice", *product, env=ELSEWHERE)
    assert np.load("out.npy").item() == 14


def test_libraries_are_looked_for_only_in_the_package(programs):
    paths = {path for file in binaries(programs) for path in search_paths(file)}
    assert paths == {"$ORIGIN", "$ORIGIN/lib", "$ORIGIN/../lib"}


def test_no_symbol_is_newer_than_glibc_2_28(from_wheel):
    """auditwheel checks the versions too, but would pass a call that nothing defined."""
    for file in binaries(from_wheel):
        listing = run(llvm("llvm-nm"), "--dynamic", "--undefined-only", file).stdout
        for symbol in re.findall(r" U (\S+)", listing):
            if not re.match(r"_?Py|pumice_", symbol):
                version = re.search(r"@GLIBC_2\.(\d+)", symbol)
                assert version, f"{file.name} needs {symbol}"
                assert int(version[1]) <= 28, f"{file.name} needs {symbol}"


def test_the_command_and_the_libraries_run_on_glibc_2_28(from_wheel):
    old = Path(os.environ.get("SYSROOT", FETCHED_SYSROOT)) / "lib64"
    libraries = ":".join(map(str, (package(from_wheel) / "lib").iterdir()))
    loader = ["env", "LD_BIND_NOW=1", f"LD_PRELOAD={libraries}", next(old.glob("ld-linux*"))]
    a = save("a", np.ones((300, 300)), "f4")
    product = ("gemm", a, a, "--device=cpu", "-o", "out.npy")
    done = run(*loader, "--library-path", old, package(from_wheel) / "bin/pumice", *product)
    assert "ld.so" not in done.stderr
    assert (np.load("out.npy") == 300).all()


# ---- Using it ----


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
