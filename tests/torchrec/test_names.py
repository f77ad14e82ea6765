"""A call that fits tests/interface/torchrec.txt must go on fitting. Running this records more."""

import runpy

from support import ROOT

import pumice.torchrec

RECORD = ROOT / "tests/interface/torchrec.txt"
INTERFACE = runpy.run_path(ROOT / "tests/package/test_interface.py")


def test_what_was_recorded_still_holds():
    INTERFACE["check_record"](RECORD, [pumice.torchrec])


if __name__ == "__main__":
    INTERFACE["write_record"](RECORD, [pumice.torchrec])
