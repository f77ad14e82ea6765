"""The man page and the shells' completion, against the command's own help."""

import os
import re
import shutil
from pathlib import Path

import pytest
from support import PUMICE, ROOT, build_setting, pumice, run

# Each prints what the shell offers for the line $2, given the installed folder `share` as $1.
BASH = """
source "$1/bash-completion/completions/pumice"
read -ra COMP_WORDS <<<"$2"
[[ $2 != *' ' ]] || COMP_WORDS+=('')
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
$(complete -p pumice | cut -d ' ' -f 5)
printf '%s\n' "${COMPREPLY[@]}"
"""
FISH = """
set fish_complete_path $argv[1]/fish/vendor_completions.d
complete -C $argv[2] | string split -f 1 \\t
exit 0
"""
SHELLS = {
    "bash": ("-c", BASH, "bash"),
    "fish": ("--no-config", "-c", FISH),
    "zsh": ("-f", Path(__file__).with_name("offers.zsh")),
}


def listed(pattern, *command):
    return re.findall(pattern, pumice(*command, "--help").stdout, flags=re.M)


def subcommands(*command):
    return listed(r"^  ([a-z]+) ", *command)


def options(*command):
    return listed(r"^  (?:-., )?(--\S+)", *command)


def commands(*parent):
    for word in subcommands(*parent):
        yield (*parent, word)
        yield from commands(*parent, word)


def test_the_man_page_has_every_command_option_and_setting(prefix):
    done = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", prefix / "share/man/man1/pumice.1")
    assert not done.stderr
    parts = re.split(r"^   pumice (.*)\n", done.stdout, flags=re.M)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    assert list(sections) == [" ".join(command) for command in commands()]
    for name, text in sections.items():
        described = pumice(*name.split(), "--help").stdout.removeprefix("usage: ").split("See `")[0]
        assert "".join(described.replace("`", "").split()) in "".join(text.split())
    settings = re.findall(
        r"^variable (\w+)", (ROOT / "tests/interface/command.txt").read_text(), re.M
    )
    assert set(re.findall(r"PUMICE_\w+", done.stdout)) >= set(settings) != set()


@pytest.mark.parametrize("shell", SHELLS)
def test_completion_offers_what_the_help_lists(prefix, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    env = {"PATH": f"{PUMICE.parent}:{os.environ['PATH']}", "HOME": str(Path.cwd())}
    share = prefix / build_setting("CMAKE_INSTALL_DATAROOTDIR")

    def offers(line):
        return sorted(run(shell, *SHELLS[shell], share, line, env=env).stdout.split())

    assert offers("pumice ") == sorted(subcommands())
    assert offers("pumice tune ") == ["env", "gemm"]
    assert offers("pumice bench --json ") == ["copy", "embed", "gemm", "queue"]
    assert offers("pumice embed --table gemm --") == sorted(options("embed"))
    assert offers("pumice tune env --") == sorted(options("tune", "env"))
    assert offers("pumice gemm --trans") == ["--trans-a", "--trans-b"]
    assert "pumice" in offers("pumice run -q -- pumic")
