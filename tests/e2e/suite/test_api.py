"""`jaxci.api`, used by a program of its own, so that whatever it prints shows."""

import json
import signal
import sys
import textwrap

import pytest

from support import ROOT
from support.processes import Jaxci, finish, wait_until

_START = f"import sys; sys.path.insert(0, {str(ROOT)!r}); from jaxci import api\n"


@pytest.fixture
def program(suite):
    suite.write("good/a_test.py", "def test_it(): pass")
    suite.write("bad/b_test.py", "def test_it(): assert 0")
    runner = Jaxci(suite.root, (sys.executable, "-I", "-c"), **suite.jaxci.environment)
    yield lambda source: runner.start(_START + textwrap.dedent(source))
    runner.stop_all()


def test_threads_each_get_their_result_and_progress_and_nothing_is_printed(program):
    source = """
        from concurrent.futures import ThreadPoolExecutor

        class Lines(api.Listener):
            def __init__(self): self.lines = []
            def output(self, text): self.lines.append(text)

        def run(name):
            listener = Lines()
            result = api.run_suite([name], results_dir=f"out/{name}", listener=listener)
            stored = api.load(f"out/{name}")
            assert (stored.verdict, stored.variant) == (result.verdict, result.variant)
            assert result.kind == "suite" and result.variant.python
            return result.exit_code, "b_test.py" in "".join(listener.lines)

        with ThreadPoolExecutor() as threads:
            assert list(threads.map(run, ["good", "bad"])) == [(0, False), (3, True)]
    """
    done = finish(program(source))
    assert (done.stdout, done.stderr) == ("", "")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("environment={'JAXCI_XLA_COMMIT': 'a' * 40}", "names an XLA"),
        ("pytest_args=['--collect-only']", "is for plain pytest"),
        ("timeout=0", "timeout=0 is not a number of seconds"),
        ("environment={'JAXCI_ACCELERATOR': 'none such'}", "JAXCI_ACCELERATOR"),
    ],
)
def test_a_mistake_raises_and_leaves_no_earlier_green(program, suite, arguments, said):
    source = f"""
        assert api.run_suite("good").exit_code == 0
        try:
            api.run_suite("good", {arguments})
        except api.JaxciError as error:
            print(error)
        assert api.load("test-artifacts").exit_code == 2
    """
    assert said in finish(program(source)).stdout
    assert not (suite.results / "junit.xml").exists()


def test_ctrl_c_reaches_the_caller_after_the_reports_are_written(program, suite):
    suite.write("slow_test.py", "import time\ndef test_it(): open('begun', 'w'); time.sleep(600)")
    source = """
        try:
            api.run_suite("slow_test.py")
        except KeyboardInterrupt:
            print(api.load("test-artifacts").exit_code)
    """
    process = program(source)
    wait_until((suite.root / "begun").exists)
    process.send_signal(signal.SIGINT)
    assert finish(process).stdout == "8\n"
    assert json.loads(suite.read("test-artifacts/results.json"))["verdict"] == "interrupted"


def test_the_example_in_the_docs_runs(program, suite):
    suite.write("tests/c_test.py", "def test_it(): pass")
    page = (ROOT / "docs/python-api.md").read_text()
    example = page.partition("```python\n")[2].partition("```")[0]
    assert finish(program(example.replace("venv/bin/python", sys.executable))).stdout == "passed\n"


def test_verbose_logs_each_command_without_its_secrets(suite):
    suite.write("a_test.py", "def test_it(): pass")
    logged = suite.jaxci("--verbose", "suite", "a_test.py").stderr
    assert "jaxci: $ git " in logged
    assert "launch.py" in logged
    assert "jaxci: $ " not in suite.jaxci("suite", "a_test.py").stderr
    leased = suite.jaxci("--verbose", "exec", "--", "true", "--remote_header=key=hunter2").stderr
    assert "jaxci: $ true --remote_header=" in leased
    assert "hunter2" not in leased
