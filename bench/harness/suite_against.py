"""`jaxci suite` in this tree against an earlier commit of jaxci, on JAX's nn_test.py."""

import argparse
import random
import statistics
import subprocess
import tempfile
from pathlib import Path

from bench.harness.suite_rivals import Bench
from bench.harness.timing import row

ROUNDS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="JAX, at the tag of the locked jax")
    parser.add_argument("commit", help="the jaxci to compare with")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", arguments.commit, "jaxci"])
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        bench, rng = Bench(arguments.checkout, Path(directory)), random.Random(0)
        times: dict[str, list[float]] = {earlier: [], ".": []}
        for _ in range(ROUNDS):
            for source in rng.sample(sorted(times), 2):
                bench.forget()  # So that each run also pays for hashing the libraries.
                times[source].append(bench.jaxci(source=source))
            row("one round, this tree against the earlier", times["."][-1], times[earlier][-1])
        row("the medians", statistics.median(times["."]), statistics.median(times[earlier]))


if __name__ == "__main__":
    main()
