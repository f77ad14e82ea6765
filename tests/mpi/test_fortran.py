"""The Fortran modules. The programs check themselves, and end by printing "passed"."""

import re
from pathlib import Path

import pytest
from jobs import MI300A, built, checksum, is_sanitized, mpirun, on_standin
from support import BUILD, ROOT, run


@pytest.mark.parametrize("name", ["calls", "ectrans", "mapping", "openacc", "openmp"])
def test_a_program_passes(name):
    assert run(built(f"tests/fortran_{name}")).stdout.endswith("passed\n")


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


@pytest.mark.parametrize(("module", "env"), [("mpi", {}), ("mpi_f08", on_standin(MI300A))])
def test_exchanges(module, env):
    assert mpirun(3, built(f"tests/fortran_{module}"), env=env).count("passed") == 3


def test_the_transform_gives_one_ranks_result():
    program = built("examples/legendre")
    alone = checksum(mpirun(1, program))
    for ranks in (2, 3, 4):
        output = mpirun(ranks, program, env={"PUMICE_ARENA_POISON": "1"})
        assert checksum(output) == pytest.approx(alone, rel=1e-9)


def test_the_manuals_program_runs():
    if is_sanitized():
        pytest.skip("a sanitized library needs a sanitized program")
    modules = built("bindings/fortran/libpumice_fortran.a")
    text = (ROOT / "docs/fortran.md").read_text()
    Path("square.f90").write_text(re.search(r"```fortran\n(.*?)```", text, flags=re.S)[1])
    library = (f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lpumice")
    run("gfortran", "square.f90", f"-I{modules.parent}", modules, *library)
    assert [float(word) for word in run("./a.out").stdout.split()] == [7, 10, 15, 22]
