"""Programs outside the checkout, against an installed prefix that has been moved."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import BUILD, LOCAL_MPI, ROOT, build_setting, bundle_images, llvm, run, search_paths

TABLE, LAYER = np.arange(1, 9).reshape(4, 2), np.arange(1, 7).reshape(2, 3)
SCORES = np.array([TABLE[[0, 3]].sum(0), TABLE[[1, 1, 2]].sum(0)]) @ LAYER
LIB = build_setting("CMAKE_INSTALL_LIBDIR")


@pytest.fixture(autouse=True)
def sources(in_scratch_folder, prefix, monkeypatch):
    for name in ("job.c", "job.f90"):
        shutil.copy(Path(__file__).with_name(name), name)
    for name in ("sharded.c", "legendre.f90", "softmax_kernel.c", "softmax.h"):
        shutil.copy(ROOT / "examples" / name, name)
    monkeypatch.setenv("PKG_CONFIG_PATH", str(prefix / LIB / "pkgconfig"))


def require(prefix, package):
    if not (prefix / LIB / f"pkgconfig/{package}.pc").exists():
        pytest.skip(f"{package} is not built: it needs MPI, or a Fortran compiler")


def check_job(program, shared, **env):
    assert [float(word) for word in run(program, env=env).stdout.split()] == list(SCORES.flat)
    assert ("[libpumice.so.0]" in run(llvm("llvm-readelf"), "-d", program).stdout) == shared


def check_ranks(program, **env):
    said = run(build_setting("MPIEXEC_EXECUTABLE"), "-n", 2, program, env={**LOCAL_MPI, **env})
    assert "checksum" in said.stdout


# ---- CMake ----


def configure(prefix, languages, text, **options):
    heading = f"cmake_minimum_required(VERSION 3.22)\nproject(Mine {languages})\n"
    Path("CMakeLists.txt").write_text(heading + text)
    return run("cmake", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}", **options)


def build(prefix, languages, components, **programs):
    text = f"find_package(Pumice 0.1 REQUIRED {components})\n" * 2
    for name, (source, target) in programs.items():
        text += f"add_executable({name} {source})\ntarget_link_libraries({name} Pumice::{target})\n"
    configure(prefix, languages, text)
    run("cmake", "--build", "out")


def test_cmake_finds_the_c_libraries(prefix):
    targets = {"shared": "pumice", "static": "pumice_static", "blas": "blas"}
    build(prefix, "C", "", **{name: ("job.c", target) for name, target in targets.items()})
    for name in targets:
        check_job(f"out/{name}", shared=name != "static")


def test_cmake_finds_the_fortran_libraries_without_c(prefix):
    require(prefix, "pumice-fortran")
    programs = {"shared": ("job.f90", "fortran"), "static": ("job.f90", "fortran_static")}
    build(prefix, "Fortran", "COMPONENTS fortran", **programs)
    check_job("out/shared", shared=True)
    check_job("out/static", shared=False)


def test_cmake_finds_the_mpi_libraries(prefix):
    require(prefix, "pumice-mpi-fortran")
    programs = {"c": ("sharded.c", "mpi"), "fortran": ("legendre.f90", "mpi_fortran")}
    build(prefix, "C Fortran", "COMPONENTS mpi mpi_fortran", **programs)
    check_ranks("out/c")
    check_ranks("out/fortran")


@pytest.mark.parametrize(
    ("wanted", "message"),
    [("1.0", 'requested version "1.0"'), ("COMPONENTS cobol", "without the component cobol")],
)
def test_cmake_names_what_is_missing(prefix, wanted, message):
    said = configure(prefix, "C", f"find_package(Pumice {wanted} REQUIRED)", status=1).stderr
    assert message in " ".join(said.split())


# ---- pkg-config ----


def flags(*arguments):
    return run("pkg-config", "--cflags", "--libs", *arguments).stdout.split()


@pytest.mark.parametrize(
    ("compiler", "source", "package", "archives"),
    [
        ("cc", "job.c", "pumice", ["-l:libpumice.a"]),
        ("gfortran", "job.f90", "pumice-fortran", ["-lpumice_fortran", "-l:libpumice.a"]),
    ],
)
def test_pkg_config_links_shared_and_static(prefix, compiler, source, package, archives):
    require(prefix, package)
    run(compiler, source, *flags(package))
    check_job("./a.out", shared=True, LD_LIBRARY_PATH=str(prefix / LIB))
    for static in ([*archives, "-Wl,--as-needed"], ["-static"]):
        run(compiler, source, *static, *flags("--static", package))
        check_job("./a.out", shared=False)
    refused = run("./a.out", env={"PUMICE_DEVICE": "hip:0"}, status=1)
    assert "linked with -static cannot load the HIP library" in refused.stdout + refused.stderr


@pytest.mark.parametrize(
    ("compiler", "source", "package"),
    [("C", "sharded.c", "pumice-mpi"), ("Fortran", "legendre.f90", "pumice-mpi-fortran")],
)
def test_pkg_config_links_with_mpi(prefix, compiler, source, package):
    require(prefix, package)
    run(build_setting(f"MPI_{compiler}_COMPILER"), source, *flags(package))
    check_ranks("./a.out", LD_LIBRARY_PATH=str(prefix / LIB))


# ---- The files ----


def test_the_static_library_shows_what_the_shared_one_does(prefix):
    def names(option, name):
        listed = run(llvm("llvm-nm"), option, "--defined-only", "-j", prefix / LIB / name).stdout
        return set(listed.split()) - {"pumice.o:"}

    assert names("-g", "libpumice.a") == names("-D", "libpumice.so")


def test_the_static_library_goes_into_a_shared_one(prefix):
    static = ("-l:libpumice.a", "-Wl,--as-needed,--no-undefined", *flags("--static", "pumice"))
    run("cc", "-shared", "-fPIC", "job.c", *static, "-o", "libjob.so")
    run("cc", Path("libjob.so").absolute())
    check_job("./a.out", shared=False)


def test_every_library_finds_libpumice_beside_itself(prefix):
    for library in (prefix / LIB).glob("libpumice_*.so"):
        found = re.search(r"libpumice\.so\.0 => (\S+)", run("ldd", library).stdout)[1]
        assert Path(found).parent == prefix / LIB


def test_no_library_looks_in_the_current_folder(prefix):
    for library in (*(prefix / LIB).glob("libpumice_*.so"), *BUILD.glob("lib/libpumice_*.so")):
        assert search_paths(library) == ["$ORIGIN"], library


def test_no_file_holds_a_path_of_the_build(prefix):
    """But for the Fortran libraries, whose run-time errors name their source files."""
    paths = [os.fsencode(path) for path in (ROOT, BUILD, "/absent")]
    for file in prefix.rglob("*"):
        if file.is_file() and not file.match("*_fortran.a"):
            assert not any(path + b"/" in file.read_bytes() for path in paths), file


# ---- The command ----


@pytest.mark.parametrize("layout", ["installed", "plain"])
def test_the_command_finds_its_layers_and_headers(prefix, layout):
    command, libraries = prefix / build_setting("CMAKE_INSTALL_BINDIR") / "pumice", prefix / LIB
    if layout == "plain":
        shutil.copytree(command.parent, "plain/bin")
        shutil.copytree(prefix / build_setting("CMAKE_INSTALL_INCLUDEDIR"), "plain/include")
        libraries = shutil.copytree(libraries, Path("plain/lib").absolute(), symlinks=True)
        command = Path("plain/bin/pumice").absolute()
    Path("link").symlink_to(command)
    said = run("./link", "run", "--gemm", "always", "--dry-run", "--", "true").stdout
    assert f"LD_PRELOAD={libraries}/libpumice_cublas.so:{libraries}/libpumice_rocblas.so\n" in said
    run("./link", "cc", "softmax_kernel.c", "-o", "softmax.pmk", "--targets", "sm_80")
    assert list(bundle_images("softmax.pmk")) == ["sm_80"]
