"""`jaxci suite` against pytest-xdist and pytest-forked, on good nights and on bad ones."""

import argparse
import random
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from bench.harness.suite_rivals import Bench
from bench.harness.timing import medians, row
from jaxci.results.golden import GoldenEntry
from jaxci.results.patterns import Patterns

FILES = ["nn", "dtypes", "lax_scipy", "multi_device", "errors", "tree_util"]
MIX = "errors+tree_util+multi_device"
LIGHT = """
import os, jax, pytest
ERROR = int(os.environ.get("ERROR", 0))
@pytest.mark.parametrize("n", range(200))
def test_light(n):
    assert float(jax.jit(lambda x: x + n)(1.0)) == n + 1 + ERROR
"""


def compare(bench: Bench, rivals: Mapping[str, Callable[[], object]], rounds: int) -> None:
    """Prints each rival's median against the first's, and how its runs' tests ended."""
    endings = defaultdict[str, set[str]](set)

    def run(name: str) -> None:
        rivals[name]()
        counts = sorted(Counter(bench.outcomes.values()).items())
        endings[name].add(", ".join(f"{count} {outcome}" for outcome, count in counts))

    found = medians({name: partial(run, name) for name in rivals}, rounds)
    for name, time in found.items():
        row(f"  {name} ({'; '.join(sorted(endings[name]))})", time, next(iter(found.values())))


def good_night(bench: Bench, rounds: int, aborts: bool) -> None:
    theirs = bench.directory / "their-cache"

    def xdist_with_empty_cache() -> None:
        shutil.rmtree(theirs, ignore_errors=True)
        bench.xdist(cache=theirs)

    def first_run(*flags: str) -> None:
        bench.forget()
        bench.jaxci(*flags)

    bench.jaxci("--compilation-cache")  # It fills that cache, and writes the tests' bytecode.
    rivals: dict[str, Callable[[], object]] = {"xdist": bench.xdist, "jaxci": first_run}
    rivals["xdist, empty cache"] = xdist_with_empty_cache
    if aborts:
        doomed = random.Random(0).sample(sorted(bench.outcomes), -(-len(bench.outcomes) // 25))
        (bench.directory / "doomed").write_text("\n".join(doomed))
        rivals["jaxci, 4% abort"] = partial(first_run, "--", "-p", "aborting")
    compare(bench, rivals, rounds)
    warm = {
        "xdist, warm": partial(bench.xdist, cache=theirs),
        "jaxci, warm": partial(bench.jaxci, "--compilation-cache"),
    }
    compare(bench, warm, rounds)


def bad_night(bench: Bench, rounds: int) -> None:
    (bench.directory / "light_test.py").write_text(LIGHT)
    bench.files, golden = ["light_test.py"], "--expected=golden.txt"
    bench.jaxci(golden, "--update-golden")
    rivals = {
        "jaxci, green": partial(bench.jaxci, golden),
        "jaxci, all regress": partial(bench.jaxci, golden, ERROR="1"),
        "jaxci --isolate": partial(bench.jaxci, golden, "--isolate"),
        "xdist with pytest-forked": partial(
            bench.xdist, "--forked", "-Wignore", PYTHONPATH="pytest-8"
        ),
    }
    compare(bench, rivals, rounds)


def skip_lists(rounds: int) -> None:
    def match(count: int) -> None:
        ids = [f"tests/f{n % 150}_test.py::SomeTest::testCase{n}" for n in range(count)]
        globs = [id if n % 2 else f"*::{id.split('::')[2]}_*" for n, id in enumerate(ids[::4])]
        patterns = Patterns([GoldenEntry(text) for text in globs])
        assert sum(patterns.reason(id) is not None for id in ids) == count // 8

    counts = (8_000, 80_000)
    found = medians({str(count): partial(match, count) for count in counts}, rounds)
    for count in counts:
        row(f"  {count} tests, {count // 4} patterns", found[str(count)], found[str(counts[0])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="JAX, at the tag of the locked jax")
    parser.add_argument("parts", nargs="*", default=[*FILES, MIX, "light", "skip"])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        bench = Bench(arguments.checkout, Path(directory))
        for part in arguments.parts:
            print(part, flush=True)
            if part == "light":
                bad_night(bench, arguments.rounds)
            elif part == "skip":
                skip_lists(arguments.rounds)
            else:
                bench.files = [f"tests/{name}_test.py" for name in part.split("+")]
                good_night(bench, arguments.rounds, aborts=part == "nn")


if __name__ == "__main__":
    main()
