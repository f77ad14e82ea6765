"""Files that users keep, as released versions wrote them. Every later version must open them.

The folder `1` holds version 1 of each format. Never write its files again: a new version of a
format gets a new folder. test_stored.c opens the bundle and the checkpoint.

    kernels.pmk             pumice cc tests/kernels/stored.c --targets cpu,sm_75,gfx942
                                --block-threads 128
    kernels-aarch64.pmk     the same for the other CPU alone
    by-family.pmk           pumice cc tests/kernels/halves.c --targets gfx900,gfx906 --by-family
                                --block-threads 64; tests/emulator runs it
    checkpoint.safetensors  pumice_store_save
    checkpoint-adam.safetensors
                            the same with partial row-wise Adam, whose tensors came later
    gemm.log, gemm-tuning   two runs of pumice gemm, and pumice tune gemm, on a CPU without AVX2
    pumice.env              pumice tune env
    machine                 pumice doctor --save, of two made-up Radeons with ROCm 6.1.2
    machine-with-python     the same of a made-up Strix Halo with PyTorch, which has the kinds of
                            line that were added to version 1, and the kernel's files

The folder `2` holds the formats that have a second version.

    kernels.pmk             as the first, for cpu,sm_75,sm_80,gfx950,gfx942, so that some images
                            have a base
    checkpoint.safetensors  the first one, loaded and saved again, which gave it checksums
    quantized.safetensors   pumice quantize --format int4_tbe, of [[0, 7.5, 3], [-2, -2, -2]]
"""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
from rocm_fixtures import Report, invoke
from support import bundle_images, pumice, refusal, save

STORED = Path(__file__).with_name("1")
SHAPES = ["6x8x200,f32,NN", "5x5x7,f64,NT"]
QUICK = ("--device", "cpu", "--candidates", "1")


def test_the_bundle_has_each_targets_code():
    report = pumice("inspect", "--json", "--verify", STORED / "kernels.pmk").stdout
    assert json.loads(report)["files"][0]["targets"] == ["cpu-x86_64", "gfx942", "sm_75"]
    assert b".entry mix(" in bundle_images(STORED / "kernels.pmk")["sm_75"]


def test_the_second_bundle_has_code_that_rests_on_another_targets():
    images = bundle_images(STORED.with_name("2") / "kernels.pmk")
    assert list(images) == ["cpu-x86_64", "sm_75", "sm_80", "gfx950", "gfx942"]
    assert b".target sm_80\n" in images["sm_80"]
    assert b"amdgcn-amd-amdhsa--gfx942" in images["gfx942"]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("1/checkpoint.safetensors:words", [-1, 254]),
        ("2/checkpoint.safetensors:words", [-1, 254]),
        ("2/quantized.safetensors", [0, 7.5, 3]),
    ],
)
def test_a_quantized_table_gives_its_format(table, expected):
    pumice("embed", "--table", STORED.parent / table, "--indices", save("i", [[0]]), "-o", "o.npy")
    assert np.load("o.npy").tolist() == [expected]


def rows(path):
    return [line.split("\t") for line in Path(path).read_text().splitlines()[1:-1]]


def test_the_log_gives_its_shapes():
    pumice("tune", "gemm", "--log", STORED / "gemm.log", "-o", "tuned", *QUICK)
    assert [row[2] for row in rows("tuned")] == SHAPES


def test_the_tuning_file_is_kept_whole_and_followed():
    shutil.copy(STORED / "gemm-tuning", "tuned")
    one_thread = {"PUMICE_THREADS": "1"}  # which makes this another device than the file's
    assert not pumice("tune", "gemm", "2x2x2,f32", "-o", "tuned", *QUICK, env=one_thread).stderr
    *kept, ours = rows("tuned")
    assert kept == rows(STORED / "gemm-tuning")

    # Its lines count only for the device and the kernels that they name, so make those ours.
    theirs, *_ = kept
    body = (STORED / "gemm-tuning").read_text().rpartition("end ")[0]
    body = body.replace("\t".join(theirs[:2]), "\t".join(ours[:2]))
    Path("tuned").write_text(f"{body}end {zlib.crc32(body.encode()):08x}\n")
    operands = (save("a", np.ones((6, 200), "f4")), save("b", np.ones((200, 8), "f4")))
    env = {"PUMICE_GEMM_TUNING": "tuned", "PUMICE_DEVICE": "cpu", **one_thread}
    said = pumice("gemm", *operands, "--explain", "-o", "c.npy", env=env).stdout
    assert "kernel:    generic" in said
    assert "the tuning file's choice" in said


def test_the_profile_gives_its_variable():
    done = invoke(
        "run", "--preset=none", "--profile", STORED / "pumice.env", "--dry-run", "--", "true"
    )
    assert done.stdout == "GPU_MAX_HW_QUEUES=2\n"


def test_the_machine_gives_its_gpus_libraries_and_variables():
    report = Report(invoke("doctor", "--json", "--root", STORED / "machine"))
    assert report.column("target") == ["gfx1036", "gfx1031"]
    assert report.column("compute_units") == [60, 60]
    assert report.column("visible") == [False, True]  # by ROCR_VISIBLE_DEVICES
    assert "export HSA_OVERRIDE_GFX_VERSION=10.3.0" in report.commands("tensile-kernels-missing")
    settings = invoke("run", "--root", STORED / "machine", "--dry-run", "--", "true").stdout
    assert "ROC_SIGNAL_POOL_SIZE=64\n" in settings  # for ROCm 6.1


def test_the_later_machine_gives_its_kernel_frameworks_and_refusals():
    report = Report(invoke("doctor", "--json", "--root", STORED / "machine-with-python"))
    expected = {"executable-stack", "strix-halo-firmware", "torch-companion-foreign"}
    assert set(report.problems) == expected
    assert {"cpu-only-build", "apu-memory-limit"} <= set(report.ids)


@pytest.mark.parametrize(
    ("name", "command", "message"),
    [
        ("gemm.log", "tune gemm --log gemm.log", 'the format is "pumice-gemm-log 2"'),
        ("gemm-tuning", "tune gemm 2x2x2,f32 -o gemm-tuning", "a format that Pumice"),
        ("pumice.env", "run --profile pumice.env -- true", "has version 2"),
        ("machine/pumice-machine.txt", "doctor --root machine", "has version 2"),
    ],
)
def test_a_newer_version_is_refused(name, command, message):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    Path(name).write_text(Path(name).read_text().replace(" 1\n", " 2\n", 1))
    said = refusal(*command.split())
    assert name in said
    assert message in said
