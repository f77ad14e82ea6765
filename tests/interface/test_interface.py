"""Nothing that record.py has recorded may go or change."""

import re
import shutil
from pathlib import Path

import pytest
from record import HERE, RECORDS, NotBuiltError, breaks, c_interface, variables
from support import BUILD, ROOT, build_setting, llvm, run


@pytest.mark.parametrize("record", RECORDS)
def test_what_was_recorded_still_holds(record):
    if record == "fortran.txt" and "gfortran" not in fortran_compiler():
        pytest.skip("the modules are not built, or not by gfortran")
    try:
        lines = RECORDS[record](BUILD)
    except NotBuiltError as error:
        pytest.skip(str(error))
    assert (HERE / record).read_text()
    assert breaks(record, lines) == []


def fortran_compiler():
    is_built = (BUILD / "bindings/fortran/pumice.mod").exists()
    return Path(build_setting("CMAKE_Fortran_COMPILER")).resolve().name if is_built else ""


def test_the_libraries_keep_their_names():
    for library in ("libpumice", "libpumice_blas", "libpumice_mpi"):
        if (path := BUILD / f"lib/{library}.so").exists():
            assert f"soname: [{library}.so.0]" in run(llvm("llvm-readelf"), "-d", path).stdout


def test_the_manual_lists_every_variable():
    listed = re.findall(r"^\| (`PUMICE_.*?) \|", (ROOT / "docs/commands.md").read_text(), re.M)
    assert sorted(re.findall(r"PUMICE_\w+", " ".join(listed))) == variables()


def breaks_after(*edits):
    include = shutil.copytree(ROOT / "include", Path("include"))
    for header, pattern, replacement in edits:
        path = include / "pumice" / header
        text, count = re.subn(pattern, replacement, path.read_text())
        assert count == 1
        path.write_text(text)
    return breaks("c.txt", c_interface(include))


def test_additions_are_no_break():
    assert not breaks_after(
        ("trace.h", "#endif", "PUMICE_API void pumice_trace_more(void);\n#endif"),
        ("plan.h", "} pumice_plan;", "int64_t more; } pumice_plan;"),
        ("mpi.h", "} pumice_mpi_path;", "PUMICE_MPI_MORE = 99, } pumice_mpi_path;"),
    )


def test_each_kind_of_break_is_caught():
    found = breaks_after(
        ("trace.h", "pumice_trace_stop", "pumice_trace_end"),
        ("mpi.h", r"int64_t count,", "int count,"),
        ("plan.h", r"size_t size;", "size_t size, inserted;"),
        ("rocm.h", r"const char \*root;", "const int *root;"),
        ("queue.h", "} pumice_signal;", "int more; } pumice_signal;"),
        ("gemm.h", "PUMICE_GELU = 2", "PUMICE_GELU = 3"),
        ("contract.h", "AXES 32", "AXES 64"),
    )
    assert {re.match(r"\w+ (?:pumice_status )?(\w+)", line)[1] for line in found} == {
        "pumice_trace_stop",
        "pumice_mpi_alltoall",
        "pumice_plan",
        "pumice_rocm_options",
        "pumice_signal",
        "PUMICE_GELU",
        "PUMICE_MOST_AXES",
    }
