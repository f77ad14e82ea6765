"""The Fortran modules. The programs check themselves, and end by printing "passed"."""

import re
import shutil
from pathlib import Path

import pytest
from jobs import MI300A, built, checksum, is_sanitized, mpirun, on_standin
from support import BUILD, ROOT, need_kernels, run


@pytest.mark.parametrize("name", ["calls", "products", "ectrans", "mapping", "openacc", "openmp"])
def test_a_program_passes(name):
    assert run(built(f"tests/fortran_{name}")).stdout.endswith("passed\n")


@pytest.mark.parametrize("chip", [None, "gfx942"])
@pytest.mark.parametrize("model", ["acc", "omp"])
def test_the_modules_under_ectrans_names_follow_the_directives(model, chip):
    """On the emulator a twin has an address of its own."""
    env = {}
    if chip:
        if is_sanitized():
            pytest.skip("the emulator is left to the ordinary build")
        need_kernels(chip)
        emulator = str(built("tests/emulator/libamdhip64.so"))
        env = {"PUMICE_HIP_LIBRARY": emulator, "EMULATED_GFX": chip, "PUMICE_DEVICE": "hip:0"}
    assert run(built(f"tests/fortran_ectrans_{model}"), env=env).stdout.endswith("passed\n")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("early", "has not been instantiated"),
        ("stale", "the reservation is stale"),
        ("foreign", "not of this allocator"),
        ("beyond", "128 bytes from byte 5 are not within the allocation's 128"),
    ],
)
def test_a_mistake_without_stat_stops_the_program(mistake, message):
    assert message in run(built("tests/fortran_ectrans"), mistake, status=1).stderr


@pytest.mark.parametrize(("module", "gpus"), [("mpi", None), ("mpi_f08", MI300A)])
def test_exchanges(module, gpus):
    env = on_standin(gpus) if gpus else {}
    assert mpirun(3, built(f"tests/fortran_{module}"), env=env).count("passed") == 3


def test_the_transform_gives_one_ranks_result():
    program = built("examples/legendre")
    alone = checksum(mpirun(1, program))
    for ranks in (2, 3, 4):
        output = mpirun(ranks, program, env={"PUMICE_ARENA_POISON": "1"})
        assert checksum(output) == pytest.approx(alone, rel=1e-9)


def test_the_modules_build_and_pass_with_flang():
    """MPI's own modules are gfortran's, so the program takes MPI from mpif.h."""
    flang = shutil.which("flang-22")
    if not flang or is_sanitized():
        pytest.skip("it needs Debian's flang-22, and a library without sanitizers")
    folder, tests = ROOT / "bindings/fortran", ROOT / "tests/mpi/fortran"
    built("lib/libpumice_mpi.so")
    order = re.findall(r"pumice\w*\.[fF]90", (folder / "CMakeLists.txt").read_text())
    run(flang, "-Werror", "-c", *(folder / name for name in order), tests / "checks.f90")
    in_c = (folder / "pumice_mpi_handles.c", folder / "ectrans/gemm.c")
    run("mpicc", "-c", f"-I{ROOT}/include", *in_c)
    run("ar", "rc", "libmodules.a", *Path().glob("*.o"))
    libraries = ("libmodules.a", f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lpumice")

    table = tests / "present_table.f90"
    ectrans = [folder / f"ectrans/{kind}_allocator_mod.F90" for kind in ("growing", "buffered")]
    for program in (
        [tests / "calls.f90"],
        [tests / "products.f90"],
        [tests / "ectrans.f90"],
        [table, tests / "mapping.f90"],
        ["-DACCGPU", "-D_OPENACC", table, *ectrans, tests / "ectrans_modules.F90"],
    ):
        run(flang, *program, *libraries)
        assert run("./a.out").stdout.endswith("passed\n")

    mpi = [word for word in run("mpifort", "-show").stdout.split() if re.match("-[ILl]", word)]
    header = next(filter(Path.exists, (Path(word[2:], "mpif.h") for word in mpi)))
    # That part of Open MPI's needs a REAL128, which flang lacks.
    Path("mpif.h").write_text(header.read_text().replace("include 'mpif-sizeof.h'", ""))
    run(flang, "-DMPIF_H", "-I.", tests / "ranks.F90", *libraries, "-lpumice_mpi", *mpi)
    assert mpirun(3, "./a.out", env=on_standin(MI300A)).count("passed") == 3
