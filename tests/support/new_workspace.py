"""What `jaxci init` makes in an empty directory, with the packages of faults and CUDA beside it."""

import shutil
from contextlib import contextmanager

from jaxci.model import Outcome
from jaxci.results.causes import cause_of
from support import FIXTURES
from support.processes import Jaxci
from support.workspaces import Results, commit, git

CASES = {
    "//kernels:gram_test::GramTest.MultipliesEveryPairOfRows": "passed",
    "//kernels:gram_test::GramTest.IsZeroWithoutColumns": "passed",
    "//tests:matmul_test::MatmulTest.test_matches_numpy": "passed",
    "//tests:sharded_test::ShardedTest.test_a_sum_over_every_device": "passed",
}


class NewWorkspace:
    def __init__(self, directory, bazel):
        self.root = directory / "my kernels"
        self.root.mkdir()
        self.jaxci = Jaxci(
            self.root,
            JAXCI_ACCELERATOR="simulated",
            JAXCI_LOCK_DIR=directory / "locks",
            JAXCI_BAZEL_OUTPUT_BASE=directory / "output",
        )
        self.jaxci("init")
        (self.root / ".bazelversion").write_text(f"{bazel}\n")
        for package in ("faults", "cuda"):
            shutil.copytree(FIXTURES / package, self.root / package)
        git(self.root, "init", "-q")
        commit(self.root)

    def test(self, *arguments, **options):
        return Results(self.root / "test-artifacts", self.jaxci("test", *arguments, **options))

    def causes(self, sanitizer, *faults):
        """Runs the sound test and those with these faults, and returns each failure's cause."""
        targets = [f"//faults:{name}" for name in ("sound", *faults)]
        results = self.test(f"--sanitizer={sanitizer}", *targets, status=3)
        assert results.outcomes["//faults:sound"] == "passed"
        lasts = [results.last(target) for target in targets[1:]]
        return [cause_of(Outcome(a["outcome"]), a["message"], a["detail"]) for a in lasts]

    def line_of(self, fault):
        lines = (self.root / "faults/faults.cc").read_text().splitlines()
        number = next(n for n, line in enumerate(lines, 1) if line.endswith(f"// {fault}"))
        return f"faults/faults.cc:{number}"


@contextmanager
def new_workspace(directory, bazel):
    workspace = NewWorkspace(directory, bazel)
    try:
        yield workspace
    finally:
        workspace.jaxci("bazel", "clean", "--expunge")
