"""How often `jaxci bisect` and `git bisect run` name the right commit, on seeded histories.

jaxci's search reads the real repositories, and draws each attempt's outcome from the commit's
state. With --whole, the command itself builds and runs pytest, which takes far longer.
"""

import argparse
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

from bench.harness.histories import KINDS, SeededHistory, make_history
from jaxci.host.git import Git
from jaxci.host.listener import Listener, listening
from jaxci.results.directory import fresh_results
from jaxci.workflows.bisect.history import Candidate, History
from jaxci.workflows.bisect.investigation import MAX_RUNS_TO_FAIL
from jaxci.workflows.bisect.record import PASS, Failure, JobRun, Journal, Over, Plan, Point
from jaxci.workflows.bisect.runner import StepRunner, failed_as_a_whole
from jaxci.workflows.bisect.session import JobTester, RunJournal

_FAILURE = Failure("t_test.py::test_it", "wrong result", "t_test.py::test_it", seconds=2.5)
# Its arguments are the status for a commit in trouble, and how many attempts must pass.
_GIT_JOB = """\
echo >>.git/runs; read trouble percent <state
[ $trouble = none ] || exit $1
for roll in $(sed -n "$(wc -l <.git/runs)p" .git/rolls | cut -d' ' -f1-$2); do
  [ $roll -ge $percent ] || exit 1
done
"""


class Answer(NamedTuple):
    culprit: str | None
    suspects: Sequence[str]
    runs: int
    attempts: int = 0


class DrawnJob:
    """Stands in for the runner of steps."""

    def __init__(self, seeded: SeededHistory, rng: random.Random) -> None:
        self._states, self._rng = seeded.states, rng
        self.attempts = 0

    def run(
        self, point: Point, directory: Path, failures: Sequence[Failure], narrow: bool, count: int
    ) -> JobRun:
        state, run = self._states[point.commit or ""], JobRun(point, narrowed=narrow)
        if state.trouble == "broken":
            return failed_as_a_whole(run, "build failed")
        self.attempts += count
        fails = [self._rng.randrange(100) < state.percent for _ in range(count)]
        causes = [_FAILURE.cause if each else PASS for each in fails]
        run.outcomes = {_FAILURE.test: ["unrelated"] if state.trouble == "other" else causes}
        return run


def with_search(seeded: SeededHistory, rng: random.Random) -> Answer:
    good, bad, job = Point(seeded.good), Point(seeded.bad), DrawnJob(seeded, rng)
    history = History(Candidate(good, Over.COMMITS, seeded.good))
    history.add_commits(Git(seeded.root, os.environ), Over.COMMITS, seeded.good, seeded.bad, Point)
    with fresh_results(seeded.root / "results") as results, listening(Listener()):
        plan = Plan(("suite",), good, bad, ".")
        journal = RunJournal(Journal(plan), good, results, cast(StepRunner, job))
        # The command first runs the whole job to learn what fails.
        runs = (journal.run(bad) for _ in range(MAX_RUNS_TO_FAIL))
        has_failed = any(run.tally(_FAILURE).failed for run in runs)
        bisector = JobTester(journal, history, _FAILURE, ()).bisector
        if not has_failed or bisector.check_ends():
            return Answer(None, [], len(journal.runs), job.attempts)
        answer = bisector.find()
    names = [history[index].name for index in answer.suspects]
    return Answer(names[0] if answer.is_confirmed else None, names, len(journal.runs), job.attempts)


def with_command(seeded: SeededHistory) -> Answer:
    variables = {"JAXCI_PYTHON": sys.executable, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    variables["JAXCI_CACHE_DIR"] = str(seeded.root / ".git" / "cache")
    command = [sys.executable, "-m", "jaxci", "bisect", "--json", f"--good={seeded.good}"]
    done = subprocess.run(
        [*command, "--build=sh build.sh", "--", "suite", "t_test.py"],
        cwd=seeded.root,
        env={**os.environ, **variables, "PYTHONPATH": str(Path.cwd())},
        capture_output=True,
    )
    found = json.loads(done.stdout)
    attempts = sum(step["failed"] + step["passed"] for step in found["steps"])
    return Answer(found["culprit"], found["suspects"], found["runs"], attempts)


def with_git(seeded: SeededHistory, rng: random.Random, status: int, attempts: int) -> Answer:
    rolls = [" ".join(str(rng.randrange(100)) for _ in range(attempts)) for _ in range(200)]
    (seeded.root / ".git/rolls").write_text("\n".join(rolls))
    (runs := seeded.root / ".git/runs").write_text("")
    git = Git(seeded.root, os.environ)
    git("bisect", "start", seeded.bad, seeded.good)
    said = git.attempt("bisect", "run", "sh", "-c", _GIT_JOB, "-", str(status), str(attempts))
    git("bisect", "reset")
    lines = said.stdout.splitlines()
    culprit = next((line[:40] for line in lines if line.endswith("is the first bad commit")), None)
    suspects = [culprit] if culprit else [line for line in lines if line in seeded.states]
    return Answer(culprit, suspects, len(runs.read_text()))


def judged(answer: Answer, seeded: SeededHistory) -> str:
    if answer.culprit:
        return "right" if answer.culprit == seeded.culprit else "wrong"
    if not answer.suspects:
        return "no answer"
    return "range" if seeded.culprit in answer.suspects else "wrong range"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=200, help="with trouble, of five kinds")
    parser.add_argument("--whole", action="store_true", help="run the command itself")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    troubled = [kind for kind in KINDS if kind != "clean"]
    kinds = [troubled[n % len(troubled)] for n in range(arguments.histories)]
    counts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    answers: defaultdict[tuple[str, str], list[Answer]] = defaultdict(list)
    beyond_log2: Counter[int] = Counter()
    kinds += ["clean"] * (arguments.histories // 2)
    for seed, kind in enumerate(kinds, arguments.first_seed):
        with tempfile.TemporaryDirectory() as directory:
            seeded, rng = make_history(Path(directory), seed, kind), random.Random(f"rolls {seed}")
            rivals = {
                "git bisect run": with_git(seeded, rng, status=1, attempts=1),
                "git bisect run, skips and 3 attempts": with_git(seeded, rng, 125, attempts=3),
                "jaxci": with_command(seeded) if arguments.whole else with_search(seeded, rng),
            }
        for name, answer in rivals.items():
            for group in [kind] if kind == "clean" else [kind, "all with trouble"]:
                counts[group, name][judged(answer, seeded)] += 1
                answers[group, name].append(answer)
        if kind == "clean":
            beyond_log2[rivals["jaxci"].runs - math.ceil(math.log2(len(seeded.states) - 1))] += 1
    for (group, name), count in sorted(counts.items()):
        runs = statistics.median(answer.runs for answer in answers[group, name])
        attempts = statistics.median(answer.attempts for answer in answers[group, name])
        cost = f"{runs:g} runs" + (f", {attempts:g} attempts" if attempts else "")
        print(f"{group:<17} {name:<37} median {cost:<24} {dict(sorted(count.items()))}")
    print("clean histories by jaxci's runs beyond ceil(log2(N)):", sorted(beyond_log2.items()))


if __name__ == "__main__":
    main()
