"""A small git project whose one test file does what its commit's `state` says."""

import sys

from support.workspaces import commit, git
from support.xla import write

TESTS = """\
    import os, pytest

    @pytest.mark.parametrize("op", ["add", "svd"])
    def test_op(op):
        state = open("state").read().split()
        if f"{op}-missing" in state:
            raise NotImplementedError("no lowering")
        if f"{op}-abort" in state:
            os.abort()
        assert f"{op}-wrong" not in state, "wrong result"
"""


class Project:
    def __init__(self, jaxci, directory):
        self.jaxci = jaxci
        self.root = jaxci.cwd = write(directory / "a project", {"t_test.py": TESTS})
        self.results = self.root / "test-artifacts"
        write(self.root, {".gitignore": "__pycache__\n.pytest_cache\n"})
        jaxci.environment |= {"JAXCI_PYTHON": sys.executable, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        jaxci.environment["JAXCI_CACHE_DIR"] = str(directory / "cache")
        git(self.root, "init", "-qb", "main")
        self._count = 0

    def commit(self, state="", files=None):
        self._count += 1
        write(self.root, {"state": state, f"change-{self._count}": "", **(files or {})})
        return commit(self.root)

    def commits(self, *states):
        return [self.commit(state) for state in states]
