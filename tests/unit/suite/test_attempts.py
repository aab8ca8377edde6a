import subprocess
import sys

import pytest

from jaxci.model import Outcome
from jaxci.suite.attempts import excerpt
from jaxci.suite.messages import AttemptReport

_CRASH = """
import ctypes, os, threading, time
libc = ctypes.CDLL(None)
threading.Thread(target=time.sleep, args=[60], daemon=True).start()
def innermost():
    os.write(2, b"Check failed: no emitter\\n")
    {}
    time.sleep(60)
def deep(levels):
    deep(levels - 1) if levels else innermost()
deep(40)
"""
_ON_A_NATIVE_THREAD = "libc.pthread_create(ctypes.byref(ctypes.c_long()), None, libc.abort, None)"


@pytest.mark.parametrize("abort", ["os.abort()", _ON_A_NATIVE_THREAD])
def test_a_crashs_excerpt_has_the_last_output_and_the_innermost_frame(abort, tmp_path):
    command = [sys.executable, "-Xfaulthandler", "-c", _CRASH.format(abort)]
    output = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path).stderr
    lines = excerpt(AttemptReport(Outcome.CRASHED, output=output)).splitlines()
    assert lines[:2] == ["Check failed: no emitter", "Fatal Python error: Aborted"]
    assert lines[3].endswith("in innermost")
    assert len(lines) <= 8  # The terminal shows no more.
