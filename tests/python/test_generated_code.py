"""Reads the PTX and the AMD code objects that the build made."""

import re
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
from amd_code import facts_of_each
from support import BUILD, built_targets, bundle_images, llvm, run

GPU_TARGETS = [target for target in built_targets() if not target.startswith("cpu")]
AMD_TARGETS = [target for target in GPU_TARGETS if target.startswith("gfx")]
PTX_ACCESS = re.compile(r"\b(ld|st)\.global(?:\.nc|\.cs)?(?:\.v(\d))?\.[a-z](\d+)")
AMD_ACCESS = re.compile(r"\b(?:global|flat)_(load|store)_(\w+)")
ELF_FLAGS = 48  # the first byte of these is the chip
AMD_BYTES = {"byte": 1, "short": 2, "dwordx2": 8, "dwordx3": 12, "dwordx4": 16, "dword": 4}


@pytest.fixture(scope="module")
def modules():
    if not GPU_TARGETS:
        pytest.skip("PUMICE_TARGETS has no GPU")
    bundles = [*(BUILD / "kernels").glob("*.pmk"), BUILD / "tests" / "probes.pmk"]
    return {path.stem: without_copies(bundle_images(path)) for path in bundles}


def without_copies(images):
    """Where chips' code objects differ only in the chip's name, each gets the first, so that the
    caches below save reading it again."""
    firsts = {}
    for target, code in images.items():
        if target.startswith("gfx"):
            nameless = (code[:ELF_FLAGS] + code[ELF_FLAGS + 1 :]).replace(target.encode(), b"")
            images[target] = firsts.setdefault(nameless, code)
    return images


@pytest.fixture(scope="module")
def facts_of(modules, tmp_path_factory):
    codes = {images[t] for images in modules.values() for t in AMD_TARGETS if t in images}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("codes"))
        return facts_of_each(codes)


@cache
def kernels_of(code):
    """Each kernel's instructions, by name."""
    if not code.startswith(b"\x7fELF"):
        parts = re.split(r"\.entry (\w+)", code.decode())
    else:
        Path("code").write_bytes(code)
        listing = run(llvm("llvm-objdump"), "-d", "--no-show-raw-insn", "code").stdout
        parts = re.split(r"^[0-9a-f]+ <(\w+)>:", listing, flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def amd_bytes(form):
    bits = re.search(r"(?:^|_)[bui](\d+)", form)
    return int(bits[1]) // 8 if bits else next(n for key, n in AMD_BYTES.items() if key in form)


@cache
def accesses(text):
    """How often global memory is loaded and stored, by width in bytes."""
    found = Counter(
        ("load" if way == "ld" else "store", int(count or 1) * int(bits) // 8)
        for way, count, bits in PTX_ACCESS.findall(text)
    )
    return found + Counter((way, amd_bytes(form)) for way, form in AMD_ACCESS.findall(text))


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_vector_of_halves_is_one_access(modules, target):
    kernels = kernels_of(modules["probes"][target])
    for values in (2, 4, 8):
        for name in ("copy", "f16_to_bf16", "bf16_to_f16"):
            expected = {("load", 2 * values): 1, ("store", 2 * values): 1}
            assert accesses(kernels[f"{name}_{values}"]) == expected, name
    for name in ("copy_any_8", "f16_to_bf16_any_8"):
        found = accesses(kernels[name])
        assert min(found["load", 16], found["store", 16]) >= 1, name


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_built_in_kernels_keep_their_wide_accesses(modules, target):
    for module in ("embed_f16", "embed_bf16", "embed_f32"):
        found = accesses(kernels_of(modules[module][target])["pool_bags"])
        assert found["load", 16] >= 2 * 8, module  # a round of a tile's sums, and of its copies
        assert found["store", 16] >= 8, module
    for module in ("embed_direct_f16", "embed_direct_f32"):
        found = accesses(kernels_of(modules[module][target])["pool_directly"])
        assert found["load", 16] >= 4, module
        assert found["store", 16] >= 1, module
    for module in ("train_sums_4", "train_4"):
        for name, text in kernels_of(modules[module][target]).items():
            found = accesses(text)
            assert found["load", 16] >= 2, (module, name)
            assert found["store", 16] >= 2 * (name != "weigh_entries"), (module, name)
    for name in ("fetch_runs", "write_back"):
        found = accesses(kernels_of(modules["stage"][target])[name])
        assert min(found["load", 16], found["store", 16]) >= 1, name
    sweeps = kernels_of(modules["sweep_f32"][target])
    assert accesses(sweeps["reduce"])["load", 16] >= 2
    found = accesses(sweeps["elementwise"])
    assert min(found["load", 16], found["store", 16]) >= 1
    for module in ("move", "gemm_portable_f32_128x128"):
        for name, text in kernels_of(modules[module][target]).items():
            found = accesses(text)
            assert found["store", 16] >= 1, name
            assert found["load", 16] >= (name != "fill"), name


@pytest.mark.parametrize("target", AMD_TARGETS)
def test_no_kernel_uses_scratch_or_passes_the_chips_limits(modules, facts_of, target):
    most_registers = 512 if re.match("gfx9(0a|4|5|-4)", target) else 256
    checked = 0
    for module, images in modules.items():
        if target not in images:
            continue
        assert images[target][8] + 2 == (6 if "generic" in target else 5)  # the object's version
        for facts in facts_of[images[target]].values():
            where = (module, facts["name"])
            assert facts["private_segment_fixed_size"] == "0", where
            assert facts["uses_dynamic_stack"] == "false", where
            assert int(facts["vgpr_count"]) <= most_registers, where
            assert int(facts["sgpr_count"]) <= 108, where
            assert int(facts["group_segment_fixed_size"]) <= 65536, where
            assert int(facts["max_flat_workgroup_size"]) <= 512, where
            checked += 1
    assert checked >= 55


@pytest.mark.parametrize("target", [t for t in GPU_TARGETS if t.startswith("sm_")])
def test_no_ptx_kernel_uses_local_memory(modules, target):
    for module, images in modules.items():
        assert b".local" not in images.get(target, b""), module


@pytest.mark.parametrize(
    ("pattern", "module", "instruction"),
    [
        ("gfx950", "gemm_mfma_f16_128x128", r"v_mfma_f32_16x16x32_f16"),
        ("gfx950", "gemm_mfma_bf16_128x128", r"v_mfma_f32_16x16x32_bf16"),
        ("gfx9(08|0a|4.)", "gemm_mfma_f16_128x128", r"v_mfma_f32_16x16x16_?f16"),
        ("gfx9(08|0a|4.)", "gemm_mfma_bf16_128x128", r"v_mfma_f32_16x16x(8|16)_?bf16"),
        ("gfx9(08|0a|4.|50)", "gemm_mfma_f32_128x128", r"v_mfma_f32_16x16x4_?f32"),
        ("gfx9(0a|4.|50)", "gemm_mfma_f64_128x128", r"v_mfma_f64_16x16x4_?f64"),
        (r"gfx1[12]\d\d", "gemm_wmma_f16_128x128", r"v_wmma_f32_16x16x16_f16"),
        (r"gfx1[12]\d\d", "gemm_wmma_bf16_128x128", r"v_wmma_f32_16x16x16_bf16"),
        (r"gfx(906|101[12]|103.|1[12]\d\d)", "gemm_portable_f16_128x128", r"dot2(c|acc)?_f32_f16"),
        (r"gfx(906|101[12]|103.|1[12]\d\d)", "gemm_portable_i8_64x64", r"v_dot4c?_i32_iu?8"),
        ("sm_.*", "gemm_portable_i8_64x64", r"dp4a\.s32\.s32"),
        ("sm_.*", "gemm_mma_f16_128x128", r"mma\.sync\.aligned\.m16n8k(8|16)\.row\.col\.f32\.f16"),
        ("sm_.*", "gemm_mma_nt_i8_128x128", r"mma\.sync\.aligned.*s32\.s8\.s8\.s32"),
        ("sm_(80|90a)", "gemm_mma_nt_bf16_i8_8x32", r"fma\.rn\.bf16x2"),
        ("sm_(80|90a)", "gemm_small_bf16_256x256", r"mma\.sync\.aligned.*f32\.bf16"),
        ("sm_(80|90a)", "gemm_dmma_f64_128x64", r"mma\.sync\.aligned\.m\d+n8k\d\.row\.col\.f64"),
        ("sm_(80|90a)", "gemm_tf32_f32_128x64", r"mma\.sync\.aligned.*tf32"),
        ("sm_90a", "gemm_hopper_bf16_nn", r"wgmma\.mma_async"),
        ("sm_90a", "gemm_hopper_tall_f32_nt", r"wgmma\.mma_async.*n192k8\.f32\.tf32"),
        ("sm_90a", "gemm_hopper_e5m2_e4m3_nt", r"wgmma\.mma_async.*k32\.f32\.e5m2\.e4m3"),
        ("sm_90a", "gemm_hopper_ends_i8_nt", r"wgmma\.mma_async.*n256k32\.s32\.s8\.s8"),
        ("sm_90a", "gemm_hopper_f16_tt", r"cp\.async\.bulk\.tensor"),
    ],
)
def test_matrix_instructions_are_there(modules, pattern, module, instruction):
    targets = [target for target in GPU_TARGETS if re.fullmatch(pattern, target)]
    if not targets:
        pytest.skip("PUMICE_TARGETS has no such chip")
    for target in targets:
        (text,) = kernels_of(modules[module][target]).values()
        assert re.search(instruction, text), target
