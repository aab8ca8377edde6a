"""What `jaxci suite --record-ops` costs: time on JAX's nn_test.py, and memory on many tests."""

import argparse
import random
import statistics
import tempfile
from pathlib import Path

from bench.harness import suite_scale
from bench.harness.suite_rivals import Bench
from bench.harness.timing import row
from jaxci.results.support import read_support

ROUNDS = 3
FLAG = "--record-ops"
# Each test compiles nothing, and tells the log what a test of JAX's would.
USES_OPERATIONS = """
import pytest

@pytest.fixture(autouse=True)
def operations(request):
    plugins = request.config.pluginmanager.get_plugins()
    if log := next(filter(None, (getattr(each, "_programs", None) for each in plugins)), None):
        log._ran |= {f"operation{n} f32" for n in range(20)}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="JAX, at the tag of the locked jax")
    checkout, rng = parser.parse_args().checkout, random.Random(0)
    times: dict[tuple[str, ...], list[float]] = {(): [], (FLAG,): []}
    with tempfile.TemporaryDirectory() as directory:
        bench = Bench(checkout, Path(directory))
        for _ in range(ROUNDS):
            for flags in rng.sample(sorted(times), 2):
                bench.forget()
                times[flags].append(bench.jaxci(*flags))
            row("one round, with the flag against without", times[FLAG,][-1], times[()][-1])
    row("the medians", statistics.median(times[FLAG,]), statistics.median(times[()]))
    for flags in times:
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "conftest.py").write_text(USES_OPERATIONS)
            _, memory = suite_scale.run(Path(directory), 35_000, *flags)
            support = read_support(Path(directory, "test-artifacts"))
        if flags and not (support and len(support.operations) == 20):
            raise SystemExit("the operations were not recorded")
        print(f"35000 tests of 20 operations each {' '.join(flags)}: {memory} MiB")


if __name__ == "__main__":
    main()
