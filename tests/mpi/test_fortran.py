"""The Fortran modules. The programs check themselves, and end by printing "passed"."""

import pytest
from jobs import MI300A, built, checksum, mpirun, on_standin
from support import run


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
