"""GPU binaries and ROCm machines, made up from the formats' descriptions."""

import json
import os
import struct
import subprocess
import zlib
from pathlib import Path

from support import PUMICE

# ---- Binaries ----


def bundle(*targets, code=b"code"):
    ids = ["host-x86_64-unknown-linux-gnu-", *(f"hipv4-amdgcn-amd-amdhsa--{t}" for t in targets)]
    at = 32 + sum(24 + len(name) for name in ids)
    table = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(ids))
    for name in ids:
        size = 0 if name.startswith("host") else len(code)
        table += struct.pack("<QQQ", at, size, len(name)) + name.encode()
        at += size
    return table + code * len(targets)


def compressed(plain, version, method="zstd", claim=None):
    if method == "zstd":
        data = subprocess.run(["zstd", "-c"], input=plain, capture_output=True, check=True).stdout
    else:
        data = zlib.compress(plain, 1)
    size = len(plain) if claim is None else claim
    if version == 1:
        sizes = struct.pack("<I", size)
    else:
        form, header = ("<II", 24) if version == 2 else ("<QQ", 32)
        sizes = struct.pack(form, header + len(data), size)
    return b"CCOB" + struct.pack("<HH", version, method == "zstd") + sizes + bytes(8) + data


def padded(*bundles):
    return b"".join(data + bytes(-len(data) % 4096) for data in bundles)


def elf(sections=(), needed=(), machine=62, abi=0, flags=0, stack=None, **dynamic):
    """`stack` is "rw" or "rwx". `dynamic` may give soname, rpath, runpath and symbols."""
    tags = {"soname": 14, "rpath": 15, "runpath": 29}
    entries = [(1, name) for name in needed]
    entries += [(tag, dynamic[key]) for key, tag in tags.items() if key in dynamic]
    names, table = b"\0", b""
    for tag, text in entries:
        table += struct.pack("<qQ", tag, len(names))
        names += str(text).encode() + b"\0"
    names += b"".join(name.encode() + b"\0" for name in dynamic.get("symbols", ()))
    parts = {"": b"", ".dynstr": names, ".dynamic": table + bytes(16), ".shstrtab": b""}
    parts.update(sections)
    parts[".shstrtab"] = titles = b"".join(name.encode() + b"\0" for name in parts)
    body = headers = b""
    for name, data in parts.items():
        title = titles.index(b"\0" + name.encode() + b"\0") + 1 if name else 0
        kind, link = (6, 1) if name == ".dynamic" else (1, 0)
        at = 64 + len(body)
        headers += struct.pack("<IIQQQQIIQQ", title, kind, 0, 0, at, len(data), link, 0, 1, 0)
        body += data
    start = b"\x7fELF\2\1\1\0" + bytes([abi]) + bytes(7)
    segments = struct.pack("<II48x", 0x6474E551, 6 + ("x" in stack)) if stack else b""
    offsets = (64 + len(body + headers), 64 + len(body))
    fields = (3, machine, 1, 0, *offsets, flags, 64, 56, bool(stack), 64, len(parts), 3)
    return start + struct.pack("<HHIQQQIHHHHHH", *fields) + body + headers + segments


def hip_library(*targets, **more):
    return elf({".hip_fatbin": bundle(*targets)}, **more)


def fat_binary(*targets):
    body = b""
    for target in targets:
        kind, number = target.split("_")
        flags = {"a": 1 << 20, "f": 1 << 21}.get(number[-1], 0)
        fields = (1 if kind == "compute" else 2, 0x101, 64, 8, int(number.rstrip("af")), flags)
        body += struct.pack("<HHIQ12xI8xQ24x", *fields)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def message_pack(value):
    if isinstance(value, dict):
        pairs = (message_pack(key) + message_pack(item) for key, item in value.items())
        return struct.pack(">BH", 0xDE, len(value)) + b"".join(pairs)
    if isinstance(value, list):
        return bytes([0x90 + len(value)]) + b"".join(map(message_pack, value))
    if isinstance(value, str):
        head = [0xA0 + len(value)] if len(value) < 32 else [0xD9, len(value)]
        return bytes(head) + value.encode()
    return struct.pack(">BQ", 0xCF, value)


def kpack(chip, *owners):
    toc = {f"{owner}#0": {chip: {"ordinal": 0, "type": "hsaco"}} for owner in owners}
    table = {"format_version": 1, "toc": toc, "gfx_arches": [chip]}
    return b"KPAK" + struct.pack("<IQ", 1, 64) + bytes(48) + message_pack(table)


def kpack_library(name, *search_paths):
    reference = {"kernel_name": name, "kpack_search_paths": list(search_paths)}
    return elf({".hip_fatbin": bytes(64), ".rocm_kpack_ref": message_pack(reference)})


def write(path, data=b"", mode=0o644):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    path.chmod(mode)
    return path


def tensile(folder, *chips, subfolders=False):
    for chip in chips:
        place = Path(folder) / chip if subfolders else Path(folder)
        write(place / f"TensileLibrary_lazy_{chip}.dat")
        write(place / f"Kernels.so-000-{chip}.hsaco")


# ---- Machines ----

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
SITE = "venv/lib/python3.12/site-packages"


def clean_environment(**variables):
    kept = {key: value for key, value in os.environ.items() if key.endswith("SAN_OPTIONS")}
    kept["PATH"] = os.environ["PATH"]
    return {**kept, **{key: str(value) for key, value in variables.items()}}


def invoke(*words, env=None, program=PUMICE, **options):
    """Runs the command with none of the tester's own variables."""
    done = subprocess.run(
        [str(word) for word in (program, *words)],
        env=clean_environment(**(env or {})),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=120,
        check=False,
        **options,
    )
    assert "Sanitizer" not in done.stderr, done.stderr
    return done


class Report:
    def __init__(self, done):
        assert done.stdout, done.stderr
        self.json = json.loads(done.stdout)
        self.gpus, self.findings = self.json["gpus"], self.json["findings"]
        self.ids = [f["id"] for f in self.findings]
        self.problems = {f["id"]: f["severity"] for f in self.findings if f["severity"] != "note"}
        self.fixes = "\n".join(f["fix"] for f in self.findings)
        ranks = [("error", "warning", "note").index(f["severity"]) for f in self.findings]
        assert ranks == sorted(ranks) or self.findings[0]["explains"]
        assert done.returncode == (0 in ranks)
        assert all(f["fix"] for f in self.findings if f["severity"] != "note")

    def __getitem__(self, name):
        return next(f for f in self.findings if f["id"] == name)

    def commands(self, name):
        return [line for line in self[name]["fix"].splitlines() if not line.startswith("#")]

    def column(self, key):
        return [gpu[key] for gpu in self.gpus]


class Machine:
    """A root folder with one CPU node, these GPUs, and ROCm in /opt with kernels for `kernels`."""

    def __init__(self, *chips, rocm="6.4.2", kernels=None, root="root", **properties):
        self.root = Path(root).absolute()
        self.nodes = self.root / "sys/class/kfd/kfd/topology/nodes"
        self.lib = self.root / "opt/rocm/lib"
        write(self.nodes / "0/properties", "cpu_cores_count 16\nsimd_count 0\n")
        write(self.root / "dev/kfd", mode=0o666)
        for node, chip in enumerate(chips, 1):
            self.add_gpu(node, chip, **properties)
        if rocm:
            write(self.root / f"opt/rocm-{rocm}/.info/version", f"{rocm}-120\n")
            (self.root / "opt/rocm").symlink_to(f"/opt/rocm-{rocm}")
            self.lib = self.root / f"opt/rocm-{rocm}/lib"
            self.install(self.lib, *(sorted(set(chips)) if kernels is None else kernels))

    def add_gpu(self, node, chip, **more):
        version = int(chip[3:-2]) * 10000 + int(chip[-2], 16) * 100 + int(chip[-1], 16)
        properties = {
            "cpu_cores_count": 0,
            "simd_count": 120,
            "simd_per_cu": 2,
            "gfx_target_version": version,
            "device_id": 0x74A1,
            "drm_render_minor": 127 + node,
            "fw_version": 177,
            "unique_id": 0xABCD000000000000 + (node << 40),
            **more,
        }
        lines = "".join(f"{key} {value}\n" for key, value in properties.items())
        write(self.nodes / f"{node}/properties", lines)
        write(self.root / f"dev/dri/renderD{127 + node}", mode=0o666)

    @staticmethod
    def install(folder, *chips):
        write(folder / "libamdhip64.so.6", elf(soname="libamdhip64.so.6"))
        for name in ("librocblas.so.4", "librocrand.so.1"):
            write(folder / name, hip_library(*chips, needed=["libamdhip64.so.6"]))
        tensile(folder / "rocblas/library", *chips)

    def program(self, *targets, needed=(), name="app"):
        runpath = self.lib.relative_to(self.root)
        data = hip_library(*targets, needed=["libamdhip64.so.6", *needed], runpath=f"/{runpath}")
        return write(self.root / "home" / name, data, 0o755)

    def put(self, path, data=""):
        return write(self.root / path, data if isinstance(data, bytes) else f"{data}\n", 0o755)

    def python(self, files):
        """A virtual environment with these files among its packages. Gives its Python."""
        self.put("venv/pyvenv.cfg")
        for name, data in files.items():
            self.put(f"{SITE}/{name}", data)
        return self.put("venv/bin/python", elf(stack="rw"))

    def pytorch(self, *chips, hip="7.2.26015", more=None):
        """The same with a PyTorch that brings its own ROCm."""
        self.install(self.root / SITE / "torch/lib", *chips)
        needed = ["libamdhip64.so.6", "librocblas.so.4"]
        files = {
            "torch/lib/libtorch_hip.so": hip_library(*chips, needed=needed, runpath="$ORIGIN"),
            "torch/version.py": f"cuda: Optional[str] = None\nhip: Optional[str] = '{hip}'",
            f"torch-2.9.1+rocm{hip[:3]}.dist-info/METADATA": "",
        }
        return self.python({**files, **(more or {})})

    def backend(self, path, *chips, **more):
        """ggml's HIP backend, linked with the ROCm install."""
        more.setdefault("runpath", f"/{self.lib.relative_to(self.root)}")
        needed = ["libamdhip64.so.6", "librocblas.so.4"]
        return self.put(path, hip_library(*chips, needed=needed, **more))

    def llama(self, *chips):
        self.backend("llama/libggml-hip.so", *chips)
        return self.put("llama/llama-cli", elf())

    def ollama(self, *chips, rocm="7.2.0"):
        self.install(self.root / "usr/local/lib/ollama/rocm", *chips)
        self.put("usr/local/lib/ollama/.info/version", rocm)
        self.backend("usr/local/lib/ollama/rocm/libggml-hip.so", *chips, runpath="/opt/rocm/lib")
        return self.put("usr/local/bin/ollama", elf())

    def doctor(self, *words, **env):
        return Report(invoke("doctor", "--root", self.root, "--json", *words, env=env))

    def run(self, *words, **env):
        return invoke("run", "--root", self.root, *words, env=env)

    def settings(self, *options, command=None, **env):
        """With no command, those for the ROCm install."""
        done = self.run("--dry-run", *options, *(["--", command] if command else []), **env)
        assert done.returncode == 0, done.stderr
        return dict(line.split("=", 1) for line in done.stdout.splitlines())


def after_fixes(report, **env):
    """The GPU variables after pasting every fix into a shell."""
    script = "sudo() { :; }\n" + report.fixes + "\nenv -0"
    start = clean_environment(**env)
    said = subprocess.run(["sh", "-ec", script], env=start, capture_output=True, check=True).stdout
    pairs = (entry.split("=", 1) for entry in said.decode().split("\0") if entry)
    return {
        key: value for key, value in pairs if key not in clean_environment(PWD="", SHLVL="", _="")
    }


def assert_cured(machine, *words, **env):
    before = machine.doctor(*words, **env)
    assert before.problems
    assert machine.doctor(*words, **after_fixes(before, **env)).problems == {}
    return before
