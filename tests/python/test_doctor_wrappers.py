"""Programs that are started through a script or a launcher."""

import pytest
from rocm_fixtures import OVERRIDE, Machine, Report, elf, invoke

WRAPPERS = [
    'exec /llama/llama-cli "$@"',
    'exec "$(dirname "$(readlink -f "$0")")/llama-cli" "$@"',
    'set -eu\nHERE=$(cd -- "$(dirname "${BASH_SOURCE[0]}")" &>/dev/null && pwd)\n"$HERE"/llama-cli',
    "# Start it.\ncd `dirname $0` || exit 1\nnice -n 5 \\\n  ./llama-cli >log 2>&1 &\nwait",
    'export PATH="${0%/*}${PATH:+:$PATH}"; if [ -n "$1" ]; then llama-cli "$1" | tee log; fi',
    "command -v absent; . /llama/settings; exec ${PROGRAM:-/absent}",
]


def machine_780m():
    return Machine("gfx1103", kernels=["gfx1102"])


@pytest.mark.parametrize("text", WRAPPERS)
def test_a_wrapper_is_judged_by_what_it_starts(text):
    machine = machine_780m()
    machine.put("llama/settings", "PROGRAM=/llama/llama-cli")
    script = machine.put("llama/start", f"#!/usr/bin/env bash\n{text}")
    for chip, settings in (("gfx1102", {OVERRIDE: "11.0.2"}), ("gfx1103", {})):
        program = machine.llama(chip)
        assert machine.doctor(script).findings == machine.doctor(program).findings
        assert machine.settings("--gemm=never", command=script) == settings


@pytest.mark.parametrize(
    "words",
    [
        ["sh", "/start.sh"],
        ["bash", "-euo", "pipefail", "-c", "cd /llama && ./llama-cli"],
        ["env", "PATH=/llama", "llama-cli"],
        ["/link"],
    ],
)
def test_run_follows_a_launcher(words):
    machine = machine_780m()
    machine.llama("gfx1102")
    machine.put("start.sh", "/llama/llama-cli").chmod(0o644)
    machine.put("llama/start", f"#!/bin/sh\n{WRAPPERS[1]}")
    (machine.root / "link").symlink_to("/llama/start")
    assert machine.run("--dry-run", "--", *words).stdout == f"{OVERRIDE}=11.0.2\n"


def test_a_wrappers_variables_count():
    machine = Machine("gfx1100")
    machine.install(machine.root / "llama/lib", "gfx1030")
    machine.llama("gfx1100")
    text = "#!/bin/sh\ncd /llama\n{}\nexec ./llama-cli"
    script = machine.put("start", text.format("LD_LIBRARY_PATH=lib; export LD_LIBRARY_PATH"))
    assert "/llama/lib/rocblas" in machine.doctor(script)["tensile-kernels-missing"]["message"]
    machine.put("start", text.format(f"export {OVERRIDE}=10.3.0"))
    report = machine.doctor(script, "--save", "saved")
    assert "do this in it" in report["override-unsafe"]["fix"]
    assert Report(invoke("doctor", "--json", "--root", "saved")).json == report.json
    machine.put("start", text.format(f"{OVERRIDE}=10.3.0"))  # not exported
    assert machine.doctor(script).findings == []
    machine.put("start", text.format(f"unset {OVERRIDE}"))
    assert machine.doctor(script, **{OVERRIDE: "10.3.0"}).findings == []


@pytest.mark.parametrize(
    "line",
    [
        '"$1"/other',
        "module-of-the-site load rocm",
        '[ -d /x ] && export LD_LIBRARY_PATH="/x"',
        "cat <<END\n/bin/true\nEND",
        ". /start",
        "echo " + "$(" * 5000,
        "echo " + "${A:-" * 5000,
    ],
    ids=lambda line: line[:20],
)
def test_a_script_that_cannot_be_followed_gets_no_override(line):
    machine = machine_780m()
    program = machine.llama("gfx1102")
    script = machine.put("start", f"#!/bin/sh\n{program}\n{line}")
    assert "script-unclear" in machine.doctor(script).json["unchecked"]
    done = machine.run("--dry-run", "--", script)
    assert (done.stdout, "Add --for with the program" in done.stderr) == ("", True)
    assert machine.settings("--for", program, command=script) == {OVERRIDE: "11.0.2"}


@pytest.mark.parametrize(
    "text",
    [
        "#!/venv/bin/python -E",
        "#!/bin/sh\n'''exec' \"/venv/bin/python\" \"$0\" \"$@\"\n' '''\nimport sys",
        "#!/bin/sh\n'''exec' \"$(dirname -- \"$(realpath -- \"$0\")\")\"/'python' \"$0\"\n' '''",
        "#!/bin/bash\nsource /venv/bin/activate\npython3 -m serve",
    ],
    ids=["pipx", "pip-long-path", "uv-relocatable", "activate"],
)
def test_the_ways_into_a_python_environment(text):
    machine = Machine("gfx1103")
    python = machine.pytorch("gfx1102")
    machine.put("venv/bin/activate", "deactivate () { :; }")
    python.with_name("python3").symlink_to("/venv/bin/python")
    script = machine.put("venv/bin/serve", text)
    assert machine.doctor(script).findings == machine.doctor(python).findings
    assert machine.settings(command=script) == {OVERRIDE: "11.0.2"}


def test_a_launcher_with_an_environment_of_its_own(monkeypatch):
    machine = Machine("gfx1103")
    python = machine.pytorch("gfx1102")
    machine.put("venv/bin/uv", elf())
    for words in (["conda", "run", "-n", "other", "python"], ["uv", "run", "python"]):
        assert machine.run("--dry-run", "--", *words, PATH=python.parent).stdout == ""
    monkeypatch.chdir(machine.root)
    (machine.root / ".venv").symlink_to("venv")
    assert machine.run("--dry-run", "uv", "run", "main.py").stdout == f"{OVERRIDE}=11.0.2\n"
