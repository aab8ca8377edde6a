import subprocess

import pytest

from jaxci.wheels.audit import Limits, audit_wheel
from support.wheels import make_wheel


@pytest.fixture
def library(compiler, tmp_path):
    # The built-in specs, since those that conda installs add a run path.
    (tmp_path / "specs").write_bytes(subprocess.check_output([compiler, "-dumpspecs"]))

    def build(source="int answer(void) { return 42; }", *flags, name="lib.so"):
        command = [compiler, f"-specs={tmp_path}/specs", "-shared", "-fPIC", "-xc", "-", *flags]
        subprocess.run([*command, "-o", tmp_path / name], input=source, text=True, check=True)
        return (tmp_path / name).read_bytes()

    return build


@pytest.fixture
def faults(tmp_path):
    def audit(*arguments, limits=None, **options):
        path = make_wheel(tmp_path, *arguments, **options)
        found = audit_wheel(path, limits or Limits(100), tmp_path).faults
        return [f"{fault.rule}: {fault.text}" for fault in found]

    return audit
