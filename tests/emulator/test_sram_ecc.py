"""With SRAM ECC on, gfx906 must never run code that counts on d16 loads keeping the other half."""

import numpy as np
import pytest
from emulated import compile_kernel, on_emulator, run_kernel
from support import ROOT, need_kernels, pumice, read_safetensors, save

ECC_ON, ECC_OFF = "gfx906:sramecc+", "gfx906:sramecc-"
WITH_GENERICS = {"EMULATED_HIP_VERSION": "60400000"}
WORDS = np.arange(128, dtype=np.uint32) * 0x10003 + 0x10002
SWAPPED = (WORDS << 16 | WORDS >> 16).tolist()
REFUSAL = "would give wrong results on gfx906:sramecc+"


@pytest.fixture(autouse=True)
def needs_clang():
    need_kernels("gfx")


@pytest.mark.parametrize("chip", [ECC_ON, ECC_OFF])
@pytest.mark.parametrize("type_name", ["f16", "bf16"])
def test_one_to_ten_times_ones_is_55(chip, type_name):
    need_kernels("gfx906")
    a, b = save("a", [range(1, 11)], "f4"), save("b", np.ones((10, 6)), "f4")
    pumice("gemm", a, b, "--type", type_name, "-o", "c.safetensors", env=on_emulator(chip))
    (product,) = read_safetensors("c.safetensors").values()
    assert product.tolist() == [[55] * 6]


def compile_swap(*options):
    source = ROOT / "tests/kernels/halves.c"
    pumice("cc", source, "-o", "swap.pmk", "--block-threads=128", *options)
    return "swap.pmk"


@pytest.mark.parametrize("chip", [ECC_ON, ECC_OFF, "gfx900"])
def test_a_bundle_compiled_by_family_is_right(chip):
    bundle = compile_swap("--by-family", "--targets=gfx900,gfx906")
    assert run_kernel(bundle, "swap_halves", WORDS, chip) == SWAPPED


def test_a_stored_bundle_compiled_by_family_is_right_or_refused():
    def swap(chip):
        return run_kernel(ROOT / "tests/stored/1/by-family.pmk", "swap_halves", WORDS[:64], chip)

    assert swap("gfx900") == swap(ECC_OFF) == SWAPPED[:64]
    assert REFUSAL in swap(ECC_ON)
    assert "Compile it again" in swap(ECC_ON)


def test_generic_code_is_right_or_refused():
    bundle = compile_swap("--targets=gfx9-generic")
    assert run_kernel(bundle, "swap_halves", WORDS, ECC_OFF, **WITH_GENERICS) == SWAPPED
    assert REFUSAL in run_kernel(bundle, "swap_halves", WORDS, ECC_ON, **WITH_GENERICS)


def is_refused(*instructions):
    """Whether generic code is refused when it has the instructions, after its end."""
    text = "\\n".join(["s_endpgm", *instructions])
    bundle = compile_kernel(f'__asm__ volatile("{text}");', "gfx9-generic")
    return REFUSAL in run_kernel(bundle, "test", WORDS, ECC_ON, **WITH_GENERICS)


@pytest.mark.parametrize(
    "load",
    [
        "global_load_ubyte_d16 v0, v[0:1], off",
        "flat_load_short_d16_hi v0, v[0:1]",
        "scratch_load_sbyte_d16 v0, v0, off",
        "buffer_load_short_d16 v0, off, s[0:3], 0",
        "ds_read_u8_d16 v0, v0",
        "ds_read_u16_d16_hi v0, v0",
    ],
)
def test_every_kind_of_d16_load_is_found(load):
    assert is_refused(load)


@pytest.mark.parametrize(
    "before", ["s_movk_i32 s0, 0xffff", "s_branch 0xffff", "s_getpc_b64 s[0:1]", "v_nop"]
)
def test_an_instruction_of_one_word_hides_no_d16_load(before):
    assert is_refused(before, "ds_read_u16_d16 v0, v0")


def test_other_instructions_are_not_taken_for_d16_loads():
    lookalike = "0xdc908000"  # the first word of global_load_short_d16
    assert is_refused(f".long {lookalike}, 0")
    assert not is_refused(
        f"v_mov_b32 v0, {lookalike}",
        f"v_cmp_eq_u32 vcc, {lookalike}, v0",
        f"v_madak_f32 v0, v0, v0, {lookalike}",
        f"v_madmk_f32 v0, v0, {lookalike}, v0",
        f"s_mov_b32 s0, {lookalike}",
        f"s_add_u32 s0, s0, {lookalike}",
        f"s_cmp_eq_u32 {lookalike}, s0",
        f"s_setreg_imm32_b32 hwreg(HW_REG_MODE), {lookalike}",
        "global_store_short_d16_hi v[0:1], v0, off",
        "ds_write_b16_d16_hi v0, v0",
        "global_load_ushort v0, v[0:1], off",
    )
