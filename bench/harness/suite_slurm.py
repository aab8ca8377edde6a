"""`jaxci suite --slurm`: two nodes against two local workers, and an estimate for many nodes."""

import argparse
import heapq
import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from bench.harness.timing import medians, row
from jaxci.results.directory import EVENTS
from jaxci.results.events import read_run
from jaxci.results.run import Run
from jaxci.suite.sharding import Sharding
from jaxci.toolchain.shipped import own_command

TARGET = 1.2


def run_jax_tests(
    checkout: Path, results: Path, arguments: Sequence[str], variables: Mapping[str, str]
) -> Run:
    settings = {"JAXCI_JAX_REMOTE": str(checkout.absolute()), "JAX_SKIP_SLOW_TESTS": "true"}
    environment = {"JAXCI_ACCELERATOR": "simulated", **os.environ, **settings, **variables}
    command = [*own_command(), "suite", "--jax-tests", f"--results-dir={results}", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode not in (0, 3):
        sys.exit(f"{done.stdout}{done.stderr}jaxci exited with {done.returncode}")
    return read_run(results / EVENTS)


def compare(checkout: Path, keyword: str, rounds: int) -> bool:
    """Each side runs once untimed, which records the durations that order and balance the rest."""
    sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
    cluster = importlib.import_module("support.slurm").slurm_cluster
    outcomes: list[dict[str, str]] = []
    with tempfile.TemporaryDirectory() as directory, cluster() as slurm:

        def run(option: str) -> None:
            arguments = ["nn_test.py", option, *(["-k", keyword] if keyword else [])]
            found = run_jax_tests(checkout, Path(directory), arguments, {"PATH": slurm.path()})
            outcomes.append({result.id: result.outcome for result in found.results()})
            nodes = {result.last.node for result in found.results()}
            if option.startswith("--slurm") and len(nodes) != 2:
                sys.exit(f"The shards ran on {nodes}, and not on two nodes.")

        sides = {"local": partial(run, "--jobs=2"), "slurm": partial(run, "--slurm=2")}
        medians(sides, 1)
        times = medians(sides, rounds)
    first = outcomes[0]
    differing = sorted({id for other in outcomes for id, _ in first.items() ^ other.items()})
    row(f"two local workers ({len(first)} tests)", times["local"], times["local"])
    row(f"two nodes (target: at most {TARGET} x)", times["slurm"], times["local"])
    print(f"{len(differing)} tests differ in outcome over {len(outcomes)} runs", *differing[:20])
    return not differing and times["slurm"] <= TARGET * times["local"]


class Sample(NamedTuple):
    seconds: dict[str, float]
    sampled: int  # The tests that ran. A durations file leaves out the quickest.
    collected: int
    collection: float  # The seconds from a shard's start to its first test.


def sample_of_run(run: Run) -> Sample:
    tests = [result for result in run.results() if result.id != result.planned.test]
    others = sum(file.in_other_shards for file in run.collected.values())
    first = min(a.started for result in tests for a in result.attempts if a.devices)
    seconds = {result.id: sum(a.seconds for a in result.attempts) for result in tests}
    return Sample(seconds, len(tests), len(tests) + others, first - run.context.started)


def read_sample(options: argparse.Namespace) -> Sample:
    source: Path = options.source
    if source.is_file():
        seconds = json.loads(source.read_text())["seconds"]
        sampled = options.sampled or len(seconds)
        return Sample(seconds, sampled, options.collected or sampled, options.collection)
    if (source / EVENTS).exists():
        return sample_of_run(read_run(source / EVENTS))
    files = options.files or sorted(path.name for path in source.glob("tests/*_test.py"))
    arguments = [*files, f"--shard=1/{options.sample}", "--jobs=2"]
    print(f"running 1/{options.sample} of {len(files)} files into {options.keep}", flush=True)
    return sample_of_run(run_jax_tests(source, options.keep, arguments, {}))


def makespan(seconds: Iterable[float], workers: int) -> float:
    """Each test in turn goes to the worker that is free first."""
    loads = [0.0] * workers
    for each in seconds:
        heapq.heapreplace(loads, loads[0] + each)
    return max(loads)


def slowest_node(seconds: dict[str, float], nodes: int, workers: int, balanced: bool) -> float:
    """With jaxci's own split. A first run has no durations, so it neither balances nor sorts."""
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump({"format": 1, "seconds": seconds if balanced else {}}, file)
        file.flush()
        shards = [Sharding((n, nodes), Path(file.name)) for n in range(1, nodes + 1)]
    parts = [[time for id, time in seconds.items() if shard.takes(id)] for shard in shards]
    return max(makespan(sorted(p, reverse=True) if balanced else p, workers) for p in parts)


def estimate(sample: Sample, nodes: int, overhead: float) -> None:
    scale = sample.collected / sample.sampled
    repeated = islice(cycle(sample.seconds.values()), round(scale * len(sample.seconds)))
    seconds = {f"suite.py::test{number}": time for number, time in enumerate(repeated)}
    work, fixed = sum(seconds.values()), sample.collection + overhead
    longest = max(sample.seconds, key=lambda id: sample.seconds[id])
    print(f"{sample.collected} tests, from a sample of {sample.sampled}: {work:.0f} s of work")
    print(f"each node: {sample.collection:.0f} s to start and collect, {overhead:.0f} s assumed")
    print(f"the longest in the sample: {sample.seconds[longest]:.0f} s, {longest}")
    print(f"{'nodes':>5} {'workers':>7} {'first run':>10} {'balanced':>9}  largest part")
    for count, workers in [(1, 8), (nodes, 1), (nodes, 8), (nodes, 32)]:
        first, later = (fixed + slowest_node(seconds, count, workers, b) for b in (False, True))
        parts = {
            "the tests' work": work / count / workers,
            "the longest test": sample.seconds[longest],
            "starting and collecting": fixed,
        }
        limit = max(parts, key=lambda name: parts[name])
        print(f"{count:5} {workers:7} {first:8.0f} s {later:7.0f} s  {limit}, {parts[limit]:.0f} s")
    print("The wait in the queue is extra. A sample can miss the suite's longest test.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("compare", help="nn_test.py on the test cluster").add_argument
    add("checkout", type=Path, help="JAX, with the tag of the locked jax")
    add("-k", default="", help="only these tests")
    add("--rounds", type=int, default=3)
    add = commands.add_parser("estimate", help="the whole suite on many nodes").add_argument
    add("source", type=Path, help="a durations file, a shard's results, or JAX to sample")
    add("files", nargs="*", help="with JAX: the test files [tests/*_test.py]")
    add("--sample", type=int, default=64, help="with JAX: runs one shard of so many")
    add("--keep", type=Path, default=Path("test-artifacts/sample"), help="with JAX: its results")
    add("--sampled", type=int, help="with a file: how many tests its run had")
    add("--collected", type=int, help="with a file: how many the whole suite has")
    add("--collection", type=float, default=27, help="with a file: seconds to collect them")
    add("--overhead", type=float, default=10, help="seconds to launch, prove the backend, merge")
    add("--nodes", type=int, default=64)
    options = parser.parse_args()
    if options.command == "compare":
        sys.exit(not compare(options.checkout, options.k, options.rounds))
    estimate(read_sample(options), options.nodes, options.overhead)


if __name__ == "__main__":
    main()
