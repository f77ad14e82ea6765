"""`pumice tune env`, on commands that print their own made-up speed. tests/c/test_diagnose.c counts
how often its statistics are right."""

import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest
from rocm_fixtures import Machine, clean_environment, invoke, write
from support import PUMICE

RATE = ("--maximize", r"rate: (\S+)")


def tune(script, *words, **env):
    done = invoke("tune", "env", "--json", *words, "--", "sh", "-c", script, env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def verdicts(rows):
    return {" ".join(map("=".join, row["settings"].items())): row["verdict"] for row in rows[1:]}


def is_running(pid_file):
    """A killed process ends only when it next gets a core, so it is given a while."""
    try:
        process = os.pidfd_open(int(Path(pid_file).read_text()))
    except ProcessLookupError:
        return False
    with os.fdopen(process) as ending:
        return not select.select([ending], [], [], 10)[0]


def test_the_winner_is_saved_for_run():
    script = 'echo "$A" >> order; echo "rate: 1"; echo "rate: $((1000 + ${A:-0}))"'
    report = tune(script, *RATE, "--try", "A=100,-100,5", "--try", "IDLE=1")
    expected = {"A=100": "better", "A=-100": "worse", "A=5": "no gain", "IDLE=1": "no gain"}
    assert verdicts(report["alone"]) == expected
    best = report["alone"][1]
    assert [best[key] for key in ("low", "change", "high")] == pytest.approx([0.1] * 3)
    assert (report["winner"], report["profile"]) == ({"A": "100"}, "pumice.env")
    assert invoke("run", "--profile", "pumice.env", "printenv", "A").stdout == "100\n"
    order = Path("order").read_text().split("\n")[1:-1]
    rounds = [tuple(order[at : at + 5]) for at in range(0, len(order), 5)]
    assert all(sorted(each) == ["", "", "-100", "100", "5"] for each in rounds)
    assert len(set(rounds)) > 1


def test_less_can_be_better():
    report = tune('echo "took ${A:-100} ms"', "--minimize", "took", "--try", "A=90,110")
    assert report["winner"] == {"A": "90"}


def test_wall_time_is_the_default():
    report = tune('[ "$FAST" ] || sleep 0.15', "--try", "FAST=1")
    assert report["winner"] == {"FAST": "1"}
    assert report["alone"][0]["value"] >= 0.15


def test_no_winner_writes_no_profile_unless_one_is_named():
    assert tune("echo rate: 5", *RATE, "--try", "A=1")["winner"] is None
    assert not list(Path().iterdir())
    tune("echo rate: 5", *RATE, "--try", "A=1", "-o", "p.env")
    assert invoke("run", "--dry-run", "--preset=none", "--profile", "p.env").stdout == ""


def test_no_winner_leaves_a_profile_as_it_is():
    Path("p.env").write_text(text := "# pumice profile 1\nB=2\n")
    assert tune("echo rate: 5", *RATE, "--try", "A=1", "-o", "p.env")["profile"] is None
    assert Path("p.env").read_text() == text


@pytest.mark.parametrize(
    ("pattern", "baseline", "candidate", "change"),
    [
        ("rate:", "rate: 1.2k", "rate: 900", -0.25),
        ("rate: ([0-9.]+)", "rate: 800", "rate: 1.2K", 0.5),
        ("tokens/s", "10 tokens/s", "20 tokens/s", 1),
        ("tokens/s", "step 9: 500 tokens/s, 7 ms", "step 9: 1.5k tokens/s, 7 ms", 2),
        ("tokens/s", "step 9 tokens/s: 10", "step 9 tokens/s: 30", 2),
        ("loss", "step 9 loss 4 lr 1", "step 9 loss 2 lr 1", -0.5),
        ("took", "took 500 ms", "took 1.5 s", 2),
        ("real", "real 0m30.0s", "real 1m30.0s", 2),
        ("took", "took 100 s", "took 3m 20s", 1),
        ("took", "took 1h30m", "took 2 hours 15 min", 0.5),
        ("took", "took 2 min 20 ms/step", "took 1 min 30 s", -0.25),
        ("rate", "rate 600 thousand", "rate 1.2 million", 1),
        ("rate", "rate\x1b(B\x1b[m 600", "rate \x1b[38:5:9m1\u202f200", 1),
        ("([0-9.]+) tokens/s", "823 tokens/s", "1,234.5 tokens/s", 0.5),
        ("rate: ([0-9.]+)", "rate: 823", "rate: 1,234.5", 0.5),
        (",([0-9]+)$", "7,100", "7,200", 1),
        ("^([0-9]+)", "5,100,7", "10,100,7", 1),
        ("elapsed", "elapsed 0:30", "elapsed 1:00", 1),
        ("copy", "copy 512 MiB/s", "copy 1 GiB/s", 1),
        ("peak", "peak 500 GFLOPS", "peak 1 TFLOPS", 1),
        (", ([0-9.]+)", "[00:01, 2.0it/s]", "[00:01, 2.0s/it]", -0.75),
    ],
)
def test_numbers_are_compared_with_their_units(pattern, baseline, candidate, change):
    script = f'if [ "$A" ]; then echo "{candidate}"; else echo "{baseline}"; fi'
    report = tune(script, "--maximize", pattern, "--try", "A=1")
    assert report["alone"][1]["change"] == pytest.approx(change)


def test_numbers_that_cannot_be_compared_are_refused():
    report = tune('echo "rate: 5${A:-ms}"', *RATE, "--try", "A=MB")
    assert "unit cannot be compared" in report["alone"][1]["failure"]
    done = invoke("tune", "env", "--maximize=t/s", "--try=A=1", "echo", "3 t/s 4")
    assert (done.returncode, "on each side" in done.stderr) == (1, True)


@pytest.mark.parametrize(("clash", "winner"), [(0, {"A": "1", "B": "1"}), (90, {"B": "1"})])
def test_winners_are_tried_together(clash, winner):
    script = (
        f"echo rate: $((100 + 10 * ${{A:-0}} + 20 * ${{B:-0}} - {clash} * ${{A:-0}} * ${{B:-0}}))"
    )
    assert tune(script, *RATE, "--try", "A=1", "--try", "B=1")["winner"] == winner


def test_tunings_add_up_and_values_stay_text():
    script = "echo rate: $((100 + ${#A} + ${#B}))"
    tune(script, *RATE, "--try", r"A=it's\, $(a)", "-o", "p.env")
    tune(script, *RATE, "--try", "B=12345", "--profile", "p.env", "-o", "p.env")
    assert invoke("run", "--profile=p.env", "printenv", "A", "B").stdout == "it's, $(a)\n12345\n"


def test_settings_that_crash_or_hang_lose():
    script = """case $A in
        crash) echo rate: 999; kill -KILL $$ ;;
        fail) echo rate: 999; echo out of luck; exit 3 ;;
        hang) sleep 60 & echo $! > hung; wait ;;
        mute) ;;
        zero) echo rate: 0 ;;
        good) sleep 60 & echo $! > left; echo rate: 200 ;;
        *) echo rate: 100 ;;
    esac"""
    report = tune(script, *RATE, "--try", "A=crash,fail,hang,mute,zero,good")
    assert report["winner"] == {"A": "good"}
    parts = (
        "crashed",
        "status 3; its last line: out of luck",
        "timed out",
        "no number",
        "positive",
    )
    assert all(
        part in row["failure"] for part, row in zip(parts, report["alone"][1:], strict=False)
    )
    assert not is_running("hung")
    assert not is_running("left")


def test_an_interruption_stops_the_command_and_reports():
    script = (
        "echo x >> runs; [ $(wc -l < runs) -lt 6 ] || { echo $$ > p; mv p pid; exec sleep 60; }"
    )
    words = [PUMICE, "tune", "env", "--try", "A=1", "--timeout", "60", "sh", "-c", script]
    tuner = subprocess.Popen(words, env=clean_environment(), stdout=subprocess.PIPE, text=True)
    while not Path("pid").exists() and tuner.poll() is None:
        time.sleep(0.01)
    os.kill(tuner.pid, signal.SIGTERM)
    assert "within the noise" in tuner.communicate(timeout=30)[0]
    assert tuner.returncode == -signal.SIGTERM
    assert not is_running("pid")


def test_the_chip_has_its_own_list_on_top_of_what_run_sets():
    machine = Machine("gfx1100", rocm="6.1.0")
    script = "echo rate: $((ROC_SIGNAL_POOL_SIZE + ${GPU_MAX_HW_QUEUES:-4}))"
    report = tune(script, *RATE, "--root", machine.root, HSA_ENABLE_INTERRUPT=1)
    assert report["alone"][0]["value"] == pytest.approx(68)
    assert list(verdicts(report["alone"])) == [
        "HSA_NO_SCRATCH_RECLAIM=1",
        "HSA_ENABLE_SDMA=0",
        "GPU_MAX_HW_QUEUES=2",
        "GPU_MAX_HW_QUEUES=8",
    ]
    assert report["winner"] == {"GPU_MAX_HW_QUEUES": "8"}


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--try", "A=1", "false"], 1, "with no setting changed, the command exited with status 1"),
        (["--try", "A=1", "absent-program"], 1, "cannot run absent-program"),
        (["--try", "A=1", *RATE, "true"], 1, "printed no number"),
        (["--try", "A=1", "-o", "notes", "touch", "ran"], 1, "not a profile that Pumice wrote"),
        (["--try", "A=1", "-o", "no/p.env", "touch", "ran"], 1, "cannot write no/p.env"),
        (["--try", "A", "true"], 2, "must be like"),
        (["--try", "A=1", "--maximize", "(", "true"], 2, "no regular expression"),
        (["--root", ".", "true"], 2, "name some with --try"),
        (["--try", "A=1"], 2, "name the command"),
    ],
)
def test_what_cannot_be_tuned_is_refused_at_once(words, status, message):
    write("notes", "A=1\n")
    done = invoke("tune", "env", *words)
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr
    assert [path.name for path in Path().iterdir()] == ["notes"]
