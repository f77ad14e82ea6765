"""libpumice_mpi under mpirun, on the device present and on the stand-in driver."""

import re
import shutil
from pathlib import Path

import pytest
from jobs import MI300A, built, checksum, is_sanitized, mpirun, on_standin, passes
from support import BUILD, ROOT, llvm, run

EXCHANGES = ("random", "equal", "interleaved", "isend", "mistakes")
PLANS = ("again", "halos", "mistakes", "lifetime")


def test_the_library_exports_its_header():
    header = (ROOT / "include/pumice/mpi.h").read_text()
    declared = re.findall(r"^PUMICE_API [^(]*?(pumice_\w+)\(", header, flags=re.M)
    exported = run(llvm("llvm-nm"), "-D", "--defined-only", "-j", built("lib/libpumice_mpi.so"))
    assert {name for name in exported.stdout.split() if name[0] != "_"} == set(declared)


def test_exchanges_on_the_device_present():
    passes(3, built("tests/mpi_exchanges"), *EXCHANGES)


def test_one_rank_exchanges_with_itself():
    passes(1, built("tests/mpi_exchanges"), "random", "interleaved", env=on_standin(MI300A))


@pytest.mark.parametrize(("ranks", "gpus"), [(2, MI300A), (4, "sm_90,sm_90")])
def test_exchanges_on_the_standin(ranks, gpus):
    failures = ["failures"] if ranks == 2 else []
    passes(ranks, built("tests/mpi_exchanges"), *EXCHANGES, *failures, env=on_standin(gpus))


def test_plans_on_the_device_present():
    passes(3, built("tests/mpi_plans"), *PLANS)


@pytest.mark.parametrize(("ranks", "gpus"), [(1, MI300A), (2, MI300A), (4, "sm_90,sm_90")])
def test_plans_on_the_standin(ranks, gpus):
    more = ["overlap", "failures"] if ranks == 2 else []
    passes(ranks, built("tests/mpi_plans"), *PLANS, *more, env=on_standin(gpus))


def test_a_share_of_over_two_billion_elements():
    if is_sanitized():
        pytest.skip("it takes 4 GiB, and is left to the ordinary build")
    passes(2, built("tests/mpi_exchanges"), "huge", env=on_standin(MI300A))


def test_placement_awareness_and_options():
    run("cc", "-shared", "-x", "c", "-", "-o", "libmpi_gtl_hsa.so", input="int transport;")
    gpus = "gfx942/8/i,gfx942,gfx600,gfx942"
    tests = ("placement", "awareness", "mixed", "options")
    passes(3, built("tests/mpi_setup"), *tests, env=on_standin(gpus))


def test_sharded_tables_give_one_ranks_result():
    outputs = [mpirun(ranks, built("examples/sharded")) for ranks in (1, 2, 3, 4)]
    assert all("check    0 values differ" in output for output in outputs)
    assert len({output.split("checksum")[1] for output in outputs}) == 1


def test_the_source_builds_and_passes_with_mpich():
    """As on a cluster: from the installed source, with the MPI's own compilers."""
    if not shutil.which("mpicc.mpich") or is_sanitized():
        pytest.skip("it needs Debian's libmpich-dev, and a library without sanitizers")
    run("cmake", "--install", BUILD, "--component", "sources", "--prefix", "installed")
    for folder in Path("installed/share/pumice/src").iterdir():
        folder.rename(folder.name)
    pumice = (f"-I{ROOT}/include", f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lpumice")
    layer = [*Path("mpi").glob("*.c"), "fortran/pumice_mpi_handles.c"]
    run("mpicc.mpich", "-std=c11", "-Wall", "-Wextra", "-Werror", "-c", *layer, pumice[0])
    objects = list(Path().glob("*.o"))
    mpich = {"launcher": "mpirun.mpich"}

    for name, tests in {"exchanges": EXCHANGES, "plans": PLANS}.items():
        sources = [ROOT / f"tests/mpi/{part}.c" for part in (name, "harness", "trial")]
        includes = (f"-I{ROOT}", f"-I{ROOT}/src")
        run("mpicc.mpich", "-O1", *sources, *includes, *objects, *pumice, "-o", name)
        passes(2, f"./{name}", *tests, env=on_standin(MI300A), **mpich)

    built("examples/legendre")
    order = re.findall(r"pumice\w*\.[fF]90", Path("fortran/CMakeLists.txt").read_text())
    sources = [*(f"fortran/{name}" for name in order), ROOT / "examples/legendre.f90"]
    run("mpifort.mpich", *sources, *objects, *pumice, "-fopenmp", "-o", "legendre")
    assert checksum(mpirun(2, "./legendre", **mpich)) > 0
