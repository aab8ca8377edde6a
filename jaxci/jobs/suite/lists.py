"""A run's lists: the golden one, the skip and known-flaky ones, and those that it writes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from jaxci.errors import UsageError
from jaxci.host.cache import Cache, digest
from jaxci.host.console import say
from jaxci.host.locks import locked
from jaxci.jobs.suite.request import Request
from jaxci.jobs.suite.sharding import Sharding
from jaxci.model import Expectation, Outcome
from jaxci.results.golden import Entry, TestList, read_list, write_list
from jaxci.results.matching import Patterns, Spelling
from jaxci.results.run import Run
from jaxci.results.standing import Standing, standing
from jaxci.results.verdict import Verdict, judge
from jaxci.text import plural

_MEANINGS = {
    "jax": "generated test names, such as test_p0, can mean other cases in another version",
    "x64": "JAXCI_ENABLE_X64 changes which cases are generated and which are skipped",
    "generated_cases": "JAX_NUM_GENERATED_CASES changes which cases there are",
}


class Lists:
    def __init__(self, request: Request, cache: Cache) -> None:
        """Reads and checks them all, so that a mistake shows before any test runs."""
        _check_paths(request)
        self._request = request
        self._cache = cache
        path = request.expected
        self._golden = read_golden(path) if path and path.exists() else TestList([])
        self._patterns = [read_list(p).entries if p else [] for p in (request.skip, request.flaky)]
        self.skip, self.flaky = map(Patterns, self._patterns)
        self._spelling = Spelling(Path(), [], [])
        self.sharding = Sharding(request.shard, request.durations)
        # A list that is being updated changes from one shard to the next.
        listed = "" if request.update_golden else digest_of(self._golden)
        self.golden_digest = listed if path else "none"

    def digest(self) -> str:
        return digest(repr(self._patterns))

    def mismatches(self, software: Mapping[str, str]) -> list[str]:
        path, recorded = self._request.expected, self._golden.facts
        differing = [n for n in _MEANINGS if recorded.get(n, software.get(n)) != software.get(n)]
        texts = [
            f"{path} was made with {name} {recorded[name]}, and this run has "
            f"{software.get(name, 'none')}: {_MEANINGS[name]}."
            for name in differing
        ]
        if self._request.update_golden and set(differing) - {"jax"}:
            raise UsageError(" ".join(texts), "Run with its settings, or keep a list for each.")
        return texts

    def place(self, root: Path, files: Sequence[str], folders: Sequence[str]) -> list[str]:
        """Finds the listed files among a run's. Returns notices of what goes unguarded."""
        path, updating = self._request.expected, self._request.update_golden
        spelling = self._spelling = Spelling(root, files, self._golden.entries)
        self._golden = self._golden._replace(entries=[])  # The spelling has them now.
        if path and not spelling.files() and not updating:
            if spelling.unplaced:
                raise UsageError(
                    f"No file in {path}, such as {spelling.unplaced[0]}, is near the tests.",
                    "Check that it is this suite's list.",
                )
            return [f"{path} lists no test, so nothing can regress."]
        ignored = [
            file
            for file in sorted(spelling.files() - set(files))
            if any((root / file).resolve().is_relative_to(Path(f).resolve()) for f in folders)
        ]
        unjudged = {
            "that cannot be found (if one is gone for good, delete its lines)": spelling.unplaced,
            "that pytest now ignores": ignored,
        }
        return [
            f"Not judged: {plural(len(names), 'file')} in {path} {why}: {', '.join(names[:5])}"
            for why, names in unjudged.items()
            if names
        ]

    def listed(self, file: str) -> list[str]:
        return list(dict.fromkeys(self._spelling.listed(file).values()))

    def expectation(self, id: str, listed: bool) -> Expectation | None:
        if self.skip.reason(id) is not None:
            return Expectation.SKIP
        if self.flaky.reason(id) is not None:
            return Expectation.FLAKY
        return Expectation.PASS if listed else None

    def write(self, run: Run) -> None:
        self._write_outcomes(run)
        path = self._request.expected
        if self._request.update_golden and judge(run) is Verdict.PASSED:
            say(f"added {plural(self._add_to_golden(run), 'test')} to {path}")
        elif self._request.update_golden:
            say(f"{path} is unchanged: that takes a complete run with no regression")

    def _write_outcomes(self, run: Run) -> None:
        request, results = self._request, run.results()
        for path, ids in (
            (request.passing, (r.id for r in results if r.outcome is Outcome.PASSED)),
            (request.failing, (r.id for r in results if r.outcome.is_failure)),
        ):
            if path:
                write_list(path, TestList(sorted(Entry(self._spelling.new_line(id)) for id in ids)))

    def _add_to_golden(self, run: Run) -> int:
        """Adds the tests that passed at the first try. Returns how many."""
        path = self._request.expected
        assert path
        new = [r.id for r in run.results() if standing(r, True) is Standing.NEWLY_PASSING]
        facts = {name: value for name, value in run.context.software.items() if name in _MEANINGS}
        with editing(self._cache, path):
            # Read again: another shard may have added to it meanwhile.
            before = read_golden(path) if path.exists() else TestList([])
            after = before.changed(add=map(self._spelling.new_line, new), facts=facts)
            if after != before or not path.exists():
                write_list(path, after)
        return len(after.entries) - len(before.entries)


def digest_of(golden: TestList) -> str:
    return digest(*(entry.id for entry in golden.entries))


def root_here(run: Run, repository: Path) -> Path:
    """What its ids are relative to. A run that came from another machine has a path of that."""
    return Path(run.suite.root) if run.suite and Path(run.suite.root).is_dir() else repository


def read_golden(path: Path) -> TestList:
    golden = read_list(path)
    for entry in golden.entries:
        if "::" not in entry.id:
            raise UsageError(
                f"{path} has the line {entry.id[:200]!r}, which is no test id.",
                "Write ids such as nn_test.py::Class::test, and start comments with #.",
            )
    return golden


@contextmanager
def editing(cache: Cache, path: Path) -> Iterator[None]:
    lock = cache.directory("list-locks") / digest(os.path.realpath(path))
    with locked(lock, f"another jaxci to finish with {path}"):
        yield


def _check_paths(request: Request) -> None:
    if request.update_golden and not request.expected:
        raise UsageError("--update-golden needs a list to update.", "Name it with --expected.")
    if request.expected and not request.update_golden and not request.expected.exists():
        raise UsageError(
            f"The golden list {request.expected} does not exist.",
            "Check the path, or make a first list with --update-golden.",
        )
    read = [request.expected, request.skip, request.flaky]
    written = [path for path in (request.passing, request.failing) if path]
    names = [os.path.realpath(path) for path in (*read, *written) if path]
    for path in written:
        if names.count(os.path.realpath(path)) > 1:
            raise UsageError(
                f"{path} is named as two lists, and --passing and --failing overwrite theirs.",
                "Give each list its own file.",
            )
    for path in [
        *written,
        *([request.expected] if request.update_golden and request.expected else []),
    ]:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.", "Check the path.") from None
