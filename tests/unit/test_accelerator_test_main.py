"""The program that `accelerator_test` starts. It must fail a file whose tests did not run."""

import os
import subprocess
import sys

import pytest

from jaxci.results.junit import read_cases
from support import ROOT

CASE = "import unittest\nclass Case(unittest.TestCase):\n def test_it(self): {}\n"
MAIN = "if __name__ == '__main__':\n {}\n"


def start(tmp_path, source):
    (tmp_path / "t_test.py").write_text(source)
    variables = {
        "RUNFILES_DIR": tmp_path,
        "ACCELERATOR_TEST_MAIN": "t_test.py",
        "XML_OUTPUT_FILE": tmp_path / "test.xml",
        "TEST_PREMATURE_EXIT_FILE": tmp_path / "unfinished",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1,
    }
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, ROOT / "tools/rules/private/test_main.py"]
    return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True).returncode


@pytest.mark.parametrize(
    ("source", "passes"),
    [
        ("assert __name__ == '__main__'", True),
        ("def test_it(): pass", True),
        ("def test_it(): assert 0", False),
        ("class TestIt:\n def test_it(self): assert 0", False),
        ("if True:\n def test_it(): assert 0", False),
        (CASE.format("assert 0"), False),
        (CASE.format("pass") + MAIN.format("unittest.main()"), True),
        (CASE.format("pass") + MAIN.format("pass"), False),
        (CASE.format("assert 0") + MAIN.format("unittest.main(exit=False)"), False),
        (CASE.format("pass") + "def test_bare(): pass\n" + MAIN.format("unittest.main()"), False),
        ("def test_it(): pass\n" + MAIN.format("test_it()"), True),
        ("import pytest\ndef test_it(): pass\n" + MAIN.format("pytest.main([__file__])"), True),
        ("import pytest\ndef test_it(): 1 / 0\n" + MAIN.format("pytest.main([__file__])"), False),
    ],
)
def test_it_passes_only_if_its_tests_ran_and_passed(tmp_path, source, passes):
    assert (start(tmp_path, source) == 0) == passes
    assert not (tmp_path / "unfinished").exists()


def test_an_exit_behind_pythons_back_leaves_the_premature_exit_file(tmp_path):
    assert start(tmp_path, "import os\ndef test_it(): os._exit(0)") == 0
    assert (tmp_path / "unfinished").exists()


def test_plain_unittest_that_only_skips_is_no_pass(tmp_path):
    assert start(tmp_path, CASE.format("self.skipTest('')") + MAIN.format("unittest.main()")) == 0
    assert [case.outcome for case in read_cases(tmp_path / "test.xml")] == ["skipped"]
