"""A small suite for the test cluster, whose tests can be held while something befalls their job."""

import json
import sys
from collections import Counter

from support.processes import finish, wait_until
from support.workspaces import Results

COUNT = 12
# The waiting is done by a child, which Slurm's signals reach too, and which then fails the test.
_TESTS = f"""
import os, pathlib, subprocess, pytest

@pytest.mark.parametrize("n", range({COUNT}))
def test_it(n):
    with open("ran", "a") as file:
        print(n, os.environ["SLURMD_NODENAME"], os.environ["JAXCI_LEASED_DEVICES"], file=file)
    subprocess.run(["sh", "-c", f"while [ -e hold.{{n}} ]; do sleep 0.05; done"], check=True)
    if os.path.exists(f"script.{{n}}"):
        subprocess.run(["sh", f"script.{{n}}"], check=True)
    assert not os.path.exists(f"break.{{n}}"), "it broke"
"""


def id_of(n):
    return f"t_test.py::test_it[{n}]"


ALL_PASSED = {id_of(n): "passed" for n in range(COUNT)}


class SlurmSuite:
    """With two shards, the first has the even tests and the second the odd ones, in order."""

    def __init__(self, jaxci, slurm):
        self.root, self.jaxci, self.slurm = jaxci.cwd, jaxci, slurm
        self.results = self.root / "test-artifacts"
        jaxci.environment |= {"JAXCI_CACHE_DIR": str(self.root / ".cache")}
        jaxci.environment |= {"JAXCI_PYTHON": sys.executable, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        self.write("t_test.py", _TESTS)
        self.write("pytest.ini")
        seconds = {id_of(n): 2.0 ** -(n // 2) for n in range(COUNT)}
        self.write("durations.json", json.dumps({"format": 1, "seconds": seconds}))

    def write(self, name, text=""):
        (self.root / name).write_text(text)

    def remove(self, name):
        (self.root / name).unlink()

    def start(self, *arguments, shards=2, **options):
        words = ["t_test.py", f"--slurm={shards}", "--durations=durations.json", *arguments]
        return self.jaxci.start("suite", *words, **options)

    def finish(self, process, status=0):
        return Results(self.results, finish(process, status))

    def run(self, *arguments, status=0, **options):
        return self.finish(self.start(*arguments, **options), status)

    def error(self, *arguments, status, **options):
        return finish(self.start(*arguments, **options), status).stderr

    def ran(self):
        """The number, node and devices of each test that has started."""
        record = self.root / "ran"
        lines = record.read_text().split("\n")[:-1] if record.exists() else []
        return [(int(n), node, devices) for n, node, devices in map(str.split, lines)]

    def repeated(self):
        """The tests that started more than once."""
        return {n for n, count in Counter(n for n, _, _ in self.ran()).items() if count > 1}

    def wait_for(self, n, times=1):
        """Returns the node on which a test starts for that time."""
        wait_until(lambda: sum(each == n for each, _, _ in self.ran()) >= times)
        return [node for each, node, _ in self.ran() if each == n][times - 1]

    def job_on(self, node):
        return self.slurm("squeue", "--noheader", "--array", f"--nodelist={node}", "--format=%i")

    def submissions(self):
        """How many arrays Slurm has been given from this directory."""
        rows = self.slurm("squeue", "--noheader", "--states=all", "--format=%F %Z").splitlines()
        return len({row for row in rows if row.endswith(f" {self.root}")})
