import signal

import pytest
from hypothesis import settings

from jaxci.config.load import load_config
from support import ROOT
from support.processes import Jaxci

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.register_profile("thorough", max_examples=2000, database=None, deadline=None)
settings.load_profile("seeded")

# A shell's `&` and nohup make these ignored, in every process that a test starts too.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture
def configure(tmp_path):
    """Makes the Config of a repository in `tmp_path`, from its jaxci.toml and some variables."""

    def make(toml=None, **variables):
        if toml is not None:
            (tmp_path / "jaxci.toml").write_text(toml)
        private = {"JAXCI_CACHE_DIR": tmp_path / "cache", "JAXCI_LOCK_DIR": tmp_path / "locks"}
        environment = {"PATH": tmp_path / "bin", **private, **variables}
        return load_config({name: str(value) for name, value in environment.items()}, tmp_path)

    return make


@pytest.fixture
def jaxci(tmp_path):
    """The command line in `tmp_path`, on simulated devices that no other test uses."""
    runner = Jaxci(tmp_path, JAXCI_ACCELERATOR="simulated", JAXCI_LOCK_DIR=tmp_path / "locks")
    yield runner
    runner.stop_all()


@pytest.fixture(scope="session")
def compiler():
    """The locked C compiler."""
    return f"{Jaxci(ROOT)('toolchain', 'cc').stdout.strip()}/bin/x86_64-conda-linux-gnu-gcc"


@pytest.fixture(scope="session")
def hermetic_python():
    return f"{Jaxci(ROOT)('toolchain', 'python').stdout.strip()}/bin/python3"
