"""Runs every example in the manual, against an installed Pumice. Python's have their own test.

A C or Fortran block is compiled and run, and must print the numbers in the comment after its print.
One that is no whole program goes into fragment.c.in or fragment.f90.in. A shell block, or the `$`
lines of a console block, runs among the files of reader.py, and must succeed.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from reader import furnish
from support import LOCAL_MPI, ROOT, build_setting, bundle_images, pumice, run

# What cannot run here, by a pattern that matches the command or the fragment.
CANNOT_RUN = {
    r"^make\b": "it builds or installs the whole project",
    r"^scripts/install-packages": "it installs system packages, as `make test` has just done",
    r"^pip install": "it compiles every kernel; tests/package installs a wheel more quickly",
    r"^torchrun |fbgemm-gpu-cpu": "it needs TorchRec; tests/torchrec runs the example's ranks",
    r"^srun ": "it needs Slurm",
    r"cuda:0": "it needs an NVIDIA GPU",
    r"tune env -- ": "only AMD's GPUs have a list of settings to try",
    r"acc_device_not_host": "it needs a GPU that OpenACC can use, and was only compiled",
    r"bench gemm --peer|pumice report": "it takes minutes; other tests run it on smaller cases",
    r"librocsparse": "it needs ROCm's libraries, which are gigabytes",
    r"_peers\S* (\S+ )?cpu|embed_cpu\.py": "it is a benchmark of many minutes",
    r"blas_peers": "it is a benchmark, beside the OpenBLAS of NumPy's wheel",
}
NOT_EXAMPLES = ("", "text", "json", "python", "diff")


@dataclass
class Block:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def read_blocks():
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))):
        text = page.read_text()
        for found in re.finditer(r"^ *```(\w*)\n(.*?)^ *```", text, flags=re.S | re.M):
            if found[1] not in NOT_EXAMPLES:
                yield Block(page, text.count("\n", 0, found.start()) + 1, found[1], found[2])


BLOCKS = list(read_blocks())


def blocks(*languages):
    return [block for block in BLOCKS if block.language in languages]


def obstacle(text):
    return next((why for pattern, why in CANNOT_RUN.items() if re.search(pattern, text)), None)


def commands(block):
    lines = block.text.replace("\\\n", "").splitlines()
    if block.language == "console":
        return [line[2:] for line in lines if line.startswith("$ ")]
    return [line for line in lines if line]


@pytest.fixture(autouse=True)
def installed(in_scratch_folder, prefix, monkeypatch):
    libraries = prefix / build_setting("CMAKE_INSTALL_LIBDIR")
    folders = (Path.cwd() / "bin", prefix / build_setting("CMAKE_INSTALL_BINDIR"))
    for name, value in {
        "PATH": ":".join(map(str, (*folders, os.environ["PATH"]))),
        "HOME": Path.cwd(),
        "CMAKE_PREFIX_PATH": prefix,
        "PKG_CONFIG_PATH": libraries / "pkgconfig",
        "LD_LIBRARY_PATH": libraries,
        **LOCAL_MPI,
    }.items():
        monkeypatch.setenv(name, str(value))


def flags(package):
    if package not in run("pkg-config", "--list-package-names").stdout.split():
        pytest.skip(f"{package} is not built: it needs MPI, or a Fortran compiler")
    return run("pkg-config", "--cflags", "--libs", package).stdout.split()


def test_every_block_is_of_a_known_kind():
    assert blocks("c", "fortran", "sh", "console", "cmake") == BLOCKS != []


def test_every_excuse_is_needed():
    texts = [text for block in BLOCKS for text in commands(block)]
    assert [key for key in CANNOT_RUN if not any(re.search(key, text) for text in texts)] == []


# ---- Programs ----


def in_harness(block, name):
    return Path(__file__).with_name(name).read_text().replace("FRAGMENT", block.text)


def check_output(block):
    if why := obstacle(block.text):
        pytest.skip(f"{block}: {why}")
    printed = run("./a.out").stdout.split()
    if comment := re.search(r"print.*(?:/\* (.*) \*/|! (.*))$", block.text, flags=re.M):
        assert values(printed) == values((comment[1] or comment[2]).split())


def values(words):
    return [float(word) if word[-1].isdigit() else word for word in words]


@pytest.mark.parametrize("block", blocks("c"), ids=str)
def test_c(block):
    is_whole = "#include" in block.text
    Path("example.c").write_text(block.text if is_whole else in_harness(block, "fragment.c.in"))
    if "PUMICE_KERNEL" in block.text:
        pumice("cc", "example.c", "-o", "example.pmk", "--targets", "gfx1030,sm_80,cpu")
        assert len(bundle_images("example.pmk")) == 3
    else:
        compiler, package = (
            ("mpicc", "pumice-mpi") if "MPI_Init" in block.text else ("cc", "pumice")
        )
        run(compiler, "-Wall", "-Werror", "example.c", *flags(package))
        check_output(block)


@pytest.mark.parametrize("block", blocks("fortran"), ids=str)
def test_fortran(block):
    if "end program" in block.text:
        Path("example.f90").write_text(block.text)
        run("gfortran", "example.f90", *flags("pumice-fortran"))
    else:
        Path("example.f90").write_text(in_harness(block, "fragment.f90.in"))
        run("mpifort", "-fopenacc", "example.f90", *flags("pumice-mpi-fortran"))
    check_output(block)


# ---- Commands ----


def write_sources(block):
    """A source file that a block names is its page's first program, or the C interface's."""
    for name, suffix in re.findall(r"(?<= )(\w+\.(c|f90))\b", block.text):
        programs = blocks("c" if suffix == "c" else "fortran")
        pages = (block.page.name, "c-interface.md", "fortran.md")
        Path(name).write_text(
            next(p for page in pages for p in programs if p.page.name == page).text
        )


def scripts():
    """Each block without what cannot run, and each of those commands as a skipped test."""
    for block in blocks("sh", "console"):
        if runnable := [line for line in commands(block) if not obstacle(line)]:
            yield pytest.param(block, "\n".join(runnable), id=str(block))
        for line in filter(obstacle, commands(block)):
            skip = pytest.mark.skip(reason=f"{block}: {obstacle(line)}")
            yield pytest.param(block, line, id=str(block), marks=skip)


@pytest.mark.parametrize(("block", "script"), list(scripts()))
def test_shell(block, script):
    for tool, package in (("gfortran", "fortran"), ("mpicc", "mpi"), ("mpirun", "mpi")):
        if tool in script:
            flags(f"pumice-{package}")
    furnish(script)
    write_sources(block)
    run("bash", "-e", "-o", "pipefail", "-xc", script)


@pytest.mark.parametrize("block", blocks("cmake"), ids=str)
def test_cmake(block):
    write_sources(block)
    heading = "cmake_minimum_required(VERSION 3.22)\nproject(Example C)\n"
    Path("CMakeLists.txt").write_text(heading + block.text)
    run("cmake", "-B", "out")
    assert "Built target" in run("cmake", "--build", "out").stdout
