import json
import sys

from support.processes import Jaxci

FILES = {
    "lib.py": """
        def sign(x):
            if x < 0:
                return -1
            return 1
        def half_tested(x):
            if x:
                x += 1
            return x
        def close():
            return 0
        def in_a_child():
            return 0
    """,
    "only_imported.py": "VALUE = 1",
    ".coveragerc": "[run]\nbranch = true\npatch = subprocess\nomit = */left_test.py",
    "pytest.ini": "[pytest]\nmarkers = multiaccelerator",
    "t/conftest.py": """
        import lib, pytest
        @pytest.fixture(scope="session", autouse=True)
        def resource():
            yield
            lib.close()
    """,
    "t/left_test.py": """
        import lib, subprocess, sys
        def test_negative(): lib.sign(-1)
        def test_child():
            subprocess.check_call([sys.executable, "-c", "import lib; lib.in_a_child()"])
    """,
    "t/right_test.py": """
        import lib, pytest
        def test_half(): lib.half_tested(1)
        @pytest.mark.multiaccelerator
        def test_positive(): lib.sign(1)
    """,
    "t/empty_test.py": "import only_imported",
}


def test_the_numbers_and_the_gate_are_those_of_plain_pytest(suite):
    """A bare --cov measures everything outside the interpreter, as the worker's own code is."""
    for name, text in FILES.items():
        suite.write(name, text)
    options = ["-p", "pytest_cov", "--cov", "--cov-report=json", "--cov-fail-under=100"]
    plain = Jaxci(suite.root, (sys.executable, "-m", "pytest"), **suite.jaxci.environment)
    plain("t", *options, status=1)
    expected = json.loads(suite.read("coverage.json"))
    assert expected["files"]["lib.py"]["missing_branches"] == [[7, 9]]
    (suite.root / "coverage.json").unlink()
    run = suite.run("t", "-j2", "--", *options, status=3)
    assert json.loads(suite.read("coverage.json"))["files"] == expected["files"]
    assert f"Coverage is {expected['totals']['percent_covered']:.2f}%" in run.process.stdout
