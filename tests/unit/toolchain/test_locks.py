import re

import pytest

from jaxci.config.load import load_config
from jaxci.errors import UsageError
from jaxci.toolchain import lockfiles
from jaxci.toolchain.python import choose_version
from support import ROOT
from support.device_tools import install_script

LOCKED = "toolchain.python_versions = ['3.11', '3.12', '3.13']"


@pytest.mark.parametrize(
    ("system", "chosen"), [("3.12", "3.12"), ("3.15", "3.13"), ("3.9", "3.11")]
)
def test_python_is_the_systems_or_the_nearest_with_a_notice(
    configure, tmp_path, caplog, system, chosen
):
    caplog.set_level("INFO", "jaxci")
    install_script(tmp_path / "bin", "python3", f"echo Python {system}.1")
    assert choose_version(configure(LOCKED)) == chosen
    assert ("has no lock file" in caplog.text) == (system != chosen)


def test_a_named_python_is_never_swapped(configure):
    with pytest.raises(UsageError, match=r"3\.14 has no lock file"):
        choose_version(configure(LOCKED, JAXCI_HERMETIC_PYTHON_VERSION="3.14"))


@pytest.mark.parametrize("line", ["linux-64/a-1-0.conda", f"../../a-1-0.conda {'0' * 64}"])
def test_a_lock_line_needs_a_plain_name_and_a_hash(tmp_path, line):
    (tmp_path / "a.lock").write_text(f"# header\n{line}\n")
    with pytest.raises(UsageError, match="line 2"):
        lockfiles.read_packages(tmp_path / "a.lock")


def test_everything_that_this_repository_declares_is_locked_by_hash():
    config = load_config({}, ROOT)
    declared = config.project.toolchain
    for tool in (*declared.conda, *(f"python-{v}" for v in declared.python_versions)):
        assert lockfiles.read_packages(lockfiles.conda_lock(config, tool))
    for python in declared.python_versions:
        for cuda in (None, *declared.cuda_versions):
            path = lockfiles.requirements_lock(config, python, cuda)
            hashed = re.findall(r"^([\w.-]+)==.*\\\n\s+--hash=sha256:", path.read_text(), re.M)
            assert "jaxlib" in hashed
            assert hashed == list(lockfiles.pinned_versions(path))
            assert (f"jax-cuda{cuda}-plugin" in hashed) == bool(cuda)
