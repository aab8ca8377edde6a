"""The software under test is the locked software, not the host's."""

import importlib
import os
import site
import sys

import acceptance
from absl.testing import parameterized


class HermeticTest(acceptance.AcceleratorTest):
    @parameterized.parameters("jax", "jaxlib", "numpy", "absl", "json")
    def test_the_module_is_a_declared_input(self, name):
        runfiles = os.path.join(os.environ["TEST_SRCDIR"], "jaxci_python")
        path = importlib.import_module(name).__file__
        declared = os.path.join(runfiles, os.path.relpath(path, sys.prefix))
        self.assertTrue(os.path.samefile(path, declared), path)

    def test_nothing_else_is_on_the_path(self):
        self.assertFalse(site.ENABLE_USER_SITE)
        for entry in sys.path:
            self.assertTrue(entry.startswith((sys.prefix, os.environ["TEST_SRCDIR"])), entry)


if __name__ == "__main__":
    acceptance.main()
