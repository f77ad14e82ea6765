"""Reading AMD's code objects: their kernels' resources, and the instructions of their loops."""

import re
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from support import llvm, run

# The first pattern that matches an instruction's name gives its kind.
KINDS = {
    "matrix": r"v_mfma|v_wmma",
    "paired_fma": r"v_dual_fmac\w+ .* v_dual_fmac",
    "fma": r"v_(dual_)?fmac?_f32|.* v_dual_fmac",
    "transpose": r"v_perm_b32",
    "multiply": r"[sv]_(mul|mad)\w*_[iu](16|24|32|64)",
    "vector": r"v_",
    "lds_read": r"ds_(read|load)",
    "lds_write": r"ds_",
    "wide_load": r"global_load_(dwordx4|b128)",
    "other_access": r"(global|flat|buffer|scratch)_",
    "branch": r"s_c?branch",
    "scalar": r"s_",
}
KIND_PATTERN = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in KINDS.items()))


@dataclass(frozen=True)
class Instruction:
    address: int
    text: str
    target: int | None  # of a branch

    @property
    def kind(self):
        return KIND_PATTERN.match(self.text).lastgroup


def instructions_of(code):
    Path("code").write_bytes(code)
    listing = run(llvm("llvm-objdump"), "-d", "code").stdout
    found = []
    for text, address, word in re.findall(r"^\s+(\S.*?)\s*// (\w+): (\w{8})", listing, re.M):
        after = int(address, 16) + 4
        words = int.from_bytes(bytes.fromhex(word[4:]), "big", signed=True)
        target = after + 4 * words if re.match(KINDS["branch"], text) else None
        found.append(Instruction(after - 4, text, target))
    return found


def steady_loops(code):
    """The kinds of instruction in each innermost loop that both loads and multiplies."""
    instructions = instructions_of(code)
    addresses = [instruction.address for instruction in instructions]
    all_kinds = [instruction.kind for instruction in instructions]
    loops = {}
    for end, last in enumerate(instructions, start=1):
        if last.target is not None and last.target <= last.address:
            kinds = Counter(all_kinds[bisect_left(addresses, last.target) : end])
            if kinds["wide_load"] and (kinds["matrix"] or kinds["paired_fma"]):
                loops[last.target, last.address] = kinds
    return [
        kinds
        for (start, end), kinds in loops.items()
        if sum(start <= first and last <= end for first, last in loops) == 1
    ]


def kernel_facts(code):
    """What each kernel's metadata says of it, by its name."""
    return facts_of_each([code])[code]


def facts_of_each(codes):
    """kernel_facts of many code objects, from one run of the tool, which is slow to start."""
    files = {code: f"code{number}" for number, code in enumerate(codes)}
    for code, file in files.items():
        Path(file).write_bytes(code)
    notes = run(llvm("llvm-readelf"), "--notes", *files.values()).stdout
    return dict(zip(files, map(read_notes, notes.split("amdhsa.kernels:")[1:]), strict=True))


def read_notes(notes):
    kernels = re.split(r"^  - ", notes.split("amdhsa.target")[0], flags=re.M)[1:]
    facts = [dict(re.findall(r"\.(\w+):\s+(\S+)$", kernel, flags=re.M)) for kernel in kernels]
    return {one["name"]: one for one in facts}


def waves_per_simd(facts, target):
    """As far as registers and the LDS limit them. Four SIMDs share an LDS, which on RDNA is that of
    two compute units. RDNA is taken to have the registers of its smallest chips."""
    wave = int(facts["wavefront_size"])
    registers = 1024 if wave == 32 else 512 if re.match("gfx9(0a|4|5|-4)", target) else 256
    lds = 128 if wave == 32 else 160 if target == "gfx950" else 64
    waves = int(facts["max_flat_workgroup_size"]) // wave
    blocks = min(
        4 * (registers // int(facts["vgpr_count"])) // waves,
        1024 * lds // max(int(facts["group_segment_fixed_size"]), 1),
    )
    return blocks * waves / 4
