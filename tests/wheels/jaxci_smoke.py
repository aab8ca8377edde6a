"""The installed jaxci starts, and has the files that `jaxci init` needs."""

import subprocess
import sys
import tempfile
from pathlib import Path

with tempfile.TemporaryDirectory() as directory:
    subprocess.run([Path(sys.executable).with_name("jaxci"), "init", directory], check=True)
    assert Path(directory, "tools/locks/bazel.lock").is_file()
