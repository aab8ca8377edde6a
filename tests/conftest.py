import signal

import pytest
from hypothesis import settings

from jaxci.config.load import load_config
from support import ROOT
from support.processes import Jaxci
from support.releases import find_release, locked_release, python_with_jax

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.register_profile("thorough", max_examples=2000, database=None, deadline=None)
settings.load_profile("seeded")

# A shell's `&` and nohup make these ignored, in every process that a test starts too.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_addoption(parser):
    meaning = "Run only the tests that use a real JAX, on this release or on `latest`."
    parser.addoption("--jax", metavar="RELEASE", help=meaning)


def pytest_configure(config):
    config.option.jax = config.option.jax and find_release(config.option.jax)


def pytest_collection_modifyitems(config, items):
    if config.option.jax:
        others = [item for item in items if "jax_version" not in item.fixturenames]
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if "jax_version" in item.fixturenames]


def pytest_terminal_summary(terminalreporter, config):
    if config.option.jax:
        terminalreporter.line(f"These tests used jax {config.option.jax}.")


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
def hermetic_python(jax_version):
    """The locked Python with the locked JAX, or with the one that --jax names."""
    if jax_version != locked_release():
        return python_with_jax(jax_version)
    return f"{Jaxci(ROOT)('toolchain', 'python').stdout.strip()}/bin/python3"


@pytest.fixture(scope="session")
def jax_version(pytestconfig):
    """The release under test. --jax selects the tests that depend on this."""
    return pytestconfig.option.jax or locked_release()
