"""Checks Pumice's own declarations of the vendors' interfaces against their real headers.

PUMICE_TEST_HIP lists more HIP installs to check, with colons.
"""

import json
import os
import re
from pathlib import Path

import pytest
from support import ROOT, llvm, pumice, run

HIP_PREFIXES = ["/usr", "/opt/rocm", *filter(None, os.getenv("PUMICE_TEST_HIP", "").split(":"))]
HIP_INSTALLS = [Path(p) for p in HIP_PREFIXES if Path(p, "include/hip/hip_runtime_api.h").exists()]
CUDA_HEADERS = [
    p for p in ("/usr/local/cuda/include", "/usr/include") if Path(p, "cuda.h").exists()
]


def signatures(vendor, *flags):
    """Compiles tests/abi/VENDOR.c, whose assertions check the numbers, and gives its functions."""
    source = ROOT / "tests" / "abi" / f"{vendor}.c"
    includes = [f"-I{ROOT / folder}" for folder in ("include", "src", ".")]
    text = run(llvm("clang"), "-S", "-emit-llvm", "-w", *includes, *flags, source, "-o", "-").stdout
    found = {}
    for result, name, parameters in re.findall(r"^declare (\w+) @(\w+)\((.*)\)", text, flags=re.M):
        types = [parameter.split()[0] for parameter in parameters.split(", ") if parameter]
        found[name] = [kind.replace("ptr", "i64") for kind in (result, *types)]
    return found


def check_signatures(found):
    ours = {name[5:]: types for name, types in found.items() if name.startswith("ours_")}
    assert len(ours) > 40
    assert ours == {name: found.get(name) for name in ours}


def test_the_cuda_table_matches_cuda_h():
    if not CUDA_HEADERS:
        pytest.skip("cuda.h is not installed")
    check_signatures(signatures("cuda", f"-idirafter{CUDA_HEADERS[0]}"))


@pytest.mark.parametrize("prefix", HIP_INSTALLS, ids=str)
def test_the_hip_table_matches_real_headers(prefix):
    check_signatures(signatures("hip", f"-isystem{prefix}/include"))


@pytest.mark.parametrize("prefix", HIP_INSTALLS, ids=str)
def test_a_real_hip_library_has_every_symbol_and_ends_well(prefix):
    library = next(prefix.glob("lib/libamdhip64.so"), None) or next(
        prefix.glob("lib/*/libamdhip64.so")
    )
    exported = run(llvm("llvm-nm"), "-D", "--defined-only", library).stdout
    tables = [ROOT / "src/backends/gpu" / name for name in ("driver.h", "hip_abi.h")]
    wanted = set(re.findall(r", (hip\w+), \w+\)", "".join(table.read_text() for table in tables)))
    assert {"hipModuleLaunchKernel", "hipMemcpyAsync"} <= wanted
    missing = wanted - set(re.findall(r" (hip\w+)", exported))
    since_6 = {"hipGetDevicePropertiesR0600"} if ".so.5" in library.resolve().name else set()
    assert missing <= since_6

    env = {"PUMICE_HIP_LIBRARY": str(library), "HIP_VISIBLE_DEVICES": "-1", "PUMICE_DEVICE": ""}
    backends = json.loads(pumice("devices", "--json", env=env).stdout)["backends"]
    assert "/dev/kfd" in next(b["problem"] for b in backends if b["name"] == "hip")
