"""Starts the `pumice` command that the package holds."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these signals and may set LC_CTYPE. `pumice run` must pass on neither.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    entries = (
        text.partition(b"=") for text in Path("/proc/self/environ").read_bytes().split(b"\0")
    )
    environment = {name: value for name, _, value in entries if name}
    os.execve(Path(__file__).parent / "bin" / "pumice", ["pumice", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
