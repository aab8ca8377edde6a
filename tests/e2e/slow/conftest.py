import pytest

from support.containers import hidden_directory
from support.installing import install_jaxci
from support.tutorials import Tutorial


@pytest.fixture(scope="session")
def installed_jaxci(tmp_path_factory):
    """The `bin` directory of a virtual environment with jaxci's wheel."""
    with hidden_directory() as venv:
        install_jaxci(venv, tmp_path_factory.mktemp("wheel"))
        yield venv / "bin"


@pytest.fixture
def tutorial(jaxci, installed_jaxci, tmp_path):
    """Opens a page in a shell that has the installed jaxci, and what `jaxci.environment` holds."""

    def open_page(page):
        jaxci.cwd = tmp_path / "home"
        jaxci.cwd.mkdir(exist_ok=True)
        jaxci.environment["PATH"] = f"{installed_jaxci}:{jaxci.environment['PATH']}"
        for role in ("AUTHOR", "COMMITTER"):
            jaxci.environment[f"GIT_{role}_NAME"] = "you"
            jaxci.environment[f"GIT_{role}_EMAIL"] = "you@example.invalid"
        return Tutorial(page, jaxci, tmp_path / "shell-state")

    return open_page
