"""A repository of benchmarks, and the commands that measure them."""

import json

from support.workspaces import commit, git
from support.xla import write


class BenchmarkRepository:
    """Benchmarks in git. Its comparisons get one pair of processes, which decides no time."""

    def __init__(self, jaxci, root):
        self.jaxci, self.root = jaxci, root
        self.results = root / "test-artifacts/benchmarks"
        jaxci.cwd = root

    def change(self, base, head):
        git(write(self.root, base), "init", "-qb", "main")
        commit(self.root)
        write(self.root, head)

    def ab(self, *arguments, **options):
        """Returns each row by its benchmark and metric, and the findings for each benchmark."""
        self.jaxci("bench", "ab", "--budget=0.1", *arguments, **options)
        self.comparison = json.loads((self.results / "comparison.json").read_text())
        rows = {(row["name"], row["metric"]): row for row in self.comparison["rows"]}
        return rows, {why["name"]: why["findings"] for why in self.comparison["explanations"]}

    def run(self, *arguments, **options):
        done = self.jaxci("bench", "run", "--processes=1", "--json", *arguments, **options)
        return json.loads(done.stdout)["benchmarks"]
