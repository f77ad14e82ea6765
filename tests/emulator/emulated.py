"""Running the build on the emulator, and finding which of its AMD kernels have run."""

import json
import os
import re
import struct
import subprocess
import zlib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from support import BUILD, built_targets, bundle_images, bundle_kernels, pumice

EMULATOR = BUILD / "tests" / "emulator" / "libamdhip64.so"
AMD_TARGETS = [target for target in built_targets() if target.startswith("gfx")]

# A chip of each family. Vega has two, since only gfx906 has SRAM ECC, which the emulator turns on
# wherever a chip has it. Each kind of wave and of matrix core is in both lists.
RUN_FORWARDS = ["gfx900", "gfx908", "gfx942", "gfx1010", "gfx1100"]
RUN_IN_REVERSE = ["gfx906", "gfx90a", "gfx950", "gfx1030", "gfx1151", "gfx1201"]

CASES = 16  # random ones, for each kernel

# An APU reads a host table where it lies, and so has no cache to write back.
CACHE_KERNELS = {"stage/list_dirty", "stage/write_back"}


def on_emulator(target, **more):
    """The environment in which the only GPU is a strict emulated chip that loads the target's code.

    A generic target gets a stepping of its family that does not exist, such as gfx103f."""
    if generic := re.fullmatch(r"(gfx\d+)(?:-(\d))?-generic", target):
        target = f"{generic[1]}{generic[2] or 0}f"
        more.setdefault("EMULATED_HIP_VERSION", "60400000")
    return {
        "PUMICE_HIP_LIBRARY": str(EMULATOR),
        "PUMICE_CUDA_LIBRARY": "absent.so",
        "PUMICE_DEVICE": "hip:0",
        "EMULATED_GFX": target,
        "EMULATED_STRICT": "1",
        **more,
    }


def run_kernel(bundle, kernel, values, chip, **env):
    """The values after one block of the kernel has run on them, or else the messages."""
    done = subprocess.run(
        [BUILD / "tests" / "run_kernel", bundle, kernel],
        input=values.tobytes(),
        capture_output=True,
        env={**os.environ, **on_emulator(chip, **env)},
        timeout=600,
        check=False,
    )
    assert done.returncode in (0, 1), done.stderr
    if done.returncode:
        return done.stderr.decode()
    return np.frombuffer(done.stdout, values.dtype).tolist()


def last_counts():
    """Those of the last GEMM in the file `counts`."""
    launches = [line for line in Path("counts").read_text().splitlines() if "kernel=gemm " in line]
    return {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)\b", launches[-1])}


def compile_kernel(body, targets, *options):
    """A bundle whose kernel `test` has the body, where `words` is its memory and `t` its thread."""
    Path("test.c").write_text(f"""
        #include <pumice/kernel.h>
        typedef struct {{ uint32_t *words; }} test_args;
        PUMICE_KERNEL(test, test_args, args)
        {{
            uint32_t *words = args->words, t = pumice_thread();
            {body}
        }}""")
    pumice("cc", "test.c", "-o", "test.pmk", "--targets", targets, "--block-threads=128", *options)
    return "test.pmk"


@dataclass(frozen=True)
class Code:
    """A module's code for one target. Two are equal if a chip would do the same with either."""

    instructions: bytes
    constants: bytes  # with the kernels' descriptors
    modes: int  # whether the target has XNACK and SRAM ECC, which change what instructions do
    module: str
    kernels: tuple = field(compare=False)

    @property
    def checksum(self):
        """What the emulator calls the module."""
        return f"{zlib.crc32(self.instructions):08x}"


def sections_of(elf):
    """Each section's bytes and address, by name."""
    (table,) = struct.unpack_from("<Q", elf, 40)
    size, count, names = struct.unpack_from("<3H", elf, 58)
    headers = [struct.unpack_from("<I12x3Q", elf, table + size * i) for i in range(count)]
    sections = {}
    for name, address, start, length in headers:
        text = elf[headers[names][2] + name :].partition(b"\0")[0].decode()
        sections[text] = elf[start : start + length], address
    return sections


def read_code(elf, bundle):
    sections = sections_of(elf)
    constants, base = bytearray(sections[".rodata"][0]), sections[".rodata"][1]
    for name, address in struct.iter_unpack("<I4xQ8x", sections[".dynsym"][0]):
        if sections[".dynstr"][0][name:].partition(b"\0")[0].endswith(b".kd"):
            # A descriptor's distance from its code depends on the length of the target's name.
            struct.pack_into("<q", constants, address - base + 16, 0)
    modes = struct.unpack_from("<I", elf, 48)[0] >> 8 & 15
    return Code(sections[".text"][0], bytes(constants), modes, bundle.stem, bundle_kernels(bundle))


@cache
def shipped_code():
    """The library's modules for each AMD target."""
    shipped = {target: [] for target in AMD_TARGETS}
    for bundle in built_in_bundles():
        for target, elf in bundle_images(bundle).items():
            if target in shipped:
                shipped[target].append(read_code(elf, bundle))
    return shipped


def built_in_bundles():
    """Those that the library embeds. The folder may also have some of an earlier build's."""
    table = (BUILD / "generated" / "builtin_bundles.c").read_text()
    return [Path(path) for path in re.findall(r'EMBED\(\w+, "(.+)"\)', table)]


@cache
def reachable_kernels(target):
    """Each kernel that the library can launch on the target, with its module's code."""
    devices = json.loads(pumice("devices", "--json", env=on_emulator(target)).stdout)["devices"]
    is_apu = next(device["integrated"] for device in devices if device["name"] == "hip:0")
    repacks = any(re.match("gemm_(mf|wm)ma", code.module) for code in shipped_code()[target])
    return {
        (code, kernel)
        for code in shipped_code()[target]
        for kernel in code.kernels
        if not (is_apu and f"{code.module}/{kernel}" in CACHE_KERNELS)
        if repacks or code.module != "gemm_repack"
    }


def check_selftest(target, kernels=None, **env):
    """`pumice selftest` must pass, and must launch those kernels, or else every one.

    If they are all GEMM's tiles, only those are tested. Each target has random cases of its own."""
    kernels = kernels or reachable_kernels(target)
    assert kernels
    tiles = [re.fullmatch(r"gemm_([a-z\d]+)_\w+_(\d+x\d+)", code.module) for code, _ in kernels]
    runs = {("--kernel", f"{tile[1]}-{tile[2]}") for tile in tiles} if all(tiles) else {()}
    env = on_emulator(target, EMULATED_COUNTS="counts", **env)
    random = ("--cases", CASES, "--seed", 1 + CASES * AMD_TARGETS.index(target))
    for options in sorted(runs):
        assert f"Kernels  {target}\n" in pumice("selftest", *random, *options, env=env).stdout
    launched = set(re.findall(r"^kernel=(\S+) module=(\S+)", Path("counts").read_text(), re.M))
    never_ran = sorted(
        f"{code.module}/{kernel}"
        for code, kernel in kernels
        if (kernel, code.checksum) not in launched
    )
    assert not never_ran, f"on {target}, {len(never_ran)} never ran:\n" + "\n".join(never_ran)
