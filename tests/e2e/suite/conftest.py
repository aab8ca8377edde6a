import shutil
import subprocess
import sys
import textwrap

import pytest

from support import FIXTURES
from support.workspaces import Results


class Suite:
    """A copy of the fixture suite. Its Python has pytest and no jax, so workers start quickly."""

    def __init__(self, jaxci):
        self.root = jaxci.cwd
        self.jaxci = jaxci
        self.results = self.root / "test-artifacts"
        shutil.copytree(FIXTURES / "suite", self.root, dirs_exist_ok=True)
        jaxci.environment["JAXCI_CACHE_DIR"] = str(self.root / ".cache")
        jaxci.environment |= {"JAXCI_PYTHON": sys.executable, "PYTHONDONTWRITEBYTECODE": "1"}
        jaxci.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(textwrap.dedent(text))

    def read(self, name):
        return (self.root / name).read_text()

    def run(self, *arguments, **options):
        return Results(self.results, self.jaxci("suite", *arguments, **options))

    def ran(self):
        """The name, process and devices of each test that has started since the last call."""
        record = self.root / "ran"
        lines = record.read_text().splitlines() if record.exists() else []
        record.unlink(missing_ok=True)
        return [tuple(line.rsplit(" ", 2)) for line in lines]

    def names(self):
        return [name for name, _, _ in self.ran()]


@pytest.fixture
def suite(jaxci):
    return Suite(jaxci)


@pytest.fixture
def jax_suite(suite, hermetic_python):
    suite.jaxci.environment["JAXCI_PYTHON"] = hermetic_python
    return suite


@pytest.fixture(scope="session")
def faulty_plugin(plugin, compiler, tmp_path_factory):
    """The real plugin, with the faults that its source lists."""
    library, source = tmp_path_factory.mktemp("faulty") / "faulty.so", FIXTURES / "faulty_plugin.c"
    options = ["-shared", "-fPIC", f'-DREAL_PLUGIN="{plugin}"']
    subprocess.run([compiler, *options, "-o", library, source, "-ldl"], check=True)
    return library
