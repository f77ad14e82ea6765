"""`pumice doctor --save`, and reading what it saved."""

import shutil
from pathlib import Path

from rocm_fixtures import (
    Machine,
    Report,
    hip_library,
    invoke,
    write,
)

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def test_a_saved_machine_gives_the_same_report():
    machine = Machine("gfx1036", "gfx1100", "gfx1100", rocm="6.1.2", kernels=["gfx1030"])
    (machine.root / "dev/dri/renderD130").unlink()
    write(machine.root / ".dockerenv")
    write(machine.lib / "librocfft\t\\N\n.so", hip_library("gfx906"))
    env = {OVERRIDE: "10.3.0", "HSA_ODD": "a\tb\nc\\", "SECRET_TOKEN": "hunter2"}
    original = machine.doctor("--save", "saved/", **env)
    shutil.rmtree(machine.root)
    assert Report(invoke("doctor", "--json", "--root", "saved")).json == original.json
    assert "hunter2" not in Path("saved/pumice-machine.txt").read_text()
    what_if = Report(invoke("doctor", "--json", "--root", "saved", env={OVERRIDE: "11.0.0"}))
    assert what_if.gpus[0]["effective_target"] == "gfx1100"


def test_saving_replaces_nothing():
    machine = Machine("gfx1100")
    write("taken/mine", "kept")
    done = invoke("doctor", "--root", machine.root, "--save", "taken")
    assert (done.returncode, "it exists" in done.stderr) == (1, True)
    assert sorted(path.name for path in Path().iterdir()) == ["root", "taken"]
    assert Path("taken/mine").read_text() == "kept"


def test_a_saved_record_from_a_batch_job_and_damaged_ones():
    machine = Machine("gfx90a", "gfx90a")
    machine.doctor("--save", "saved")
    record = Path("saved/pumice-machine.txt")
    text = record.read_text()
    node = "/sys/class/kfd/kfd/topology/nodes/1/properties"
    write(f"saved{node}")
    lines = f"device\t{node}\t3\t0\t0\t\\N\t0\nlater\tkind\nend\n"
    record.write_text(text.replace("end\n", lines), newline="\r\n")
    assert Report(invoke("doctor", "--json", "--root", "saved")).column("index") == [None, 0]
    record.write_text(text.replace("kfd\t1\t0\t0\t\\N\t0", "kfd\t4\t432\t7\trender\t1"))
    assert "newgrp render" in invoke("doctor", "--root", "saved").stdout
    for damaged, message in (
        (text[:-4], "cut short"),
        (text.replace("machine 1", "machine"), "does not start with"),
        (text.replace("rocm\t6", "rocm\tsix"), "damaged, in line"),
    ):
        record.write_text(damaged)
        assert message in invoke("doctor", "--root", "saved").stderr


def test_paths_that_do_not_exist():
    assert "cannot read the root absent" in invoke("doctor", "--root", "absent").stderr
    done = invoke("doctor", "--root", Machine("gfx1100").root, "absent")
    assert (done.returncode, "absent: there is no such file" in done.stderr) == (1, True)
