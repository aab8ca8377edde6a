"""A run's lists: the golden one, the skip and known-flaky ones, and those that it writes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.cache import Cache, digest
from jaxci.host.listener import notify
from jaxci.host.locks import locked
from jaxci.model import Expectation, JaxUpgraded, Outcome
from jaxci.results.golden import ANYWHERE, GoldenEntry, TestList, read_list, write_list
from jaxci.results.identities import split_identity, without_file
from jaxci.results.matching import IdTranslator
from jaxci.results.patterns import Patterns
from jaxci.results.run import Run
from jaxci.results.verdict import Verdict, judge
from jaxci.suite.golden_update import GoldenUpdate, backend_of
from jaxci.suite.jax_tests import are_jaxs_own, is_upgrade
from jaxci.suite.messages import Discovered, File
from jaxci.suite.request import SuiteRequest
from jaxci.suite.sharding import Sharding
from jaxci.text import plural

_ANY_BACKEND = "any"
_MEANINGS = {
    "jax": "generated test names, such as test_p0, can mean other cases in another version",
    "x64": "JAXCI_ENABLE_X64 changes which cases are generated and which are skipped",
    "generated_cases": "JAX_NUM_GENERATED_CASES changes which cases there are",
}


class Lists:
    def __init__(self, request: SuiteRequest, cache: Cache) -> None:
        """Reads and checks them all, so that a mistake shows before any test runs."""
        _check_paths(request)
        self._request = request
        self._cache = cache
        path = request.expected
        self._golden = read_golden(path) if path and path.exists() else TestList([])
        self._patterns = [read_list(p).entries if p else [] for p in (request.skip, request.flaky)]
        self.skip, self.flaky = map(Patterns, self._patterns)
        self._root, self._translator = Path(), IdTranslator(Path(), [], [])
        self._anywhere: set[str] = set()  # The lines that may pass on any backend.
        self._jax = ""  # The run's.
        self._knows_backend = True
        self._listed_jax = ""  # The header's jax, if nothing else in the header differs.
        self.upgraded_from = ""  # The same, but only if the tests are JAX's own.
        self.has_golden_list = bool(path)
        self.sharding = Sharding(request.shard, request.durations)
        # A list that is being updated changes from one shard to the next.
        listed = "" if request.update_golden else digest_of(self._golden)
        self.golden_digest = listed if path else "none"

    def digest(self) -> str:
        return digest(repr(self._patterns))

    def check_software(self, software: Mapping[str, str]) -> list[str]:
        """Refuses another backend's golden list. Returns notices of lesser differences."""
        path, recorded = self._request.expected, self._golden.facts
        differing = [n for n in _MEANINGS if recorded.get(n, software.get(n)) != software.get(n)]
        # With another setting too, a case that is gone may be one that the setting left out.
        self._listed_jax = recorded["jax"] if differing == ["jax"] else ""
        self._jax = software.get("jax", "")
        has_parameters = any(split_identity(entry.id)[1] for entry in self._golden.entries)
        texts = [
            f"{path} was made with {name} {recorded[name]}, and this run has "
            f"{software.get(name, 'none')}: {_MEANINGS[name]}."
            for name in differing
            if name != "jax" or not has_parameters
        ]
        if self._request.update_golden and set(differing) - {"jax"}:
            raise UsageError(" ".join(texts), "Run with its settings, or keep a list for each.")
        listed, backend = recorded.get("backend"), backend_of(software)
        self._knows_backend = listed in (backend, _ANY_BACKEND) or backend in ("", "cpu")
        if listed not in (None, backend, _ANY_BACKEND):
            text = f"{path} was made on {listed}, and this run is on {backend or 'no backend'}."
            # What passes on the CPU is a fair goal for a plugin, but proves nothing the other way.
            if listed != "cpu" or self._request.update_golden:
                raise UsageError(
                    text,
                    "Name that backend with --plugin or --platform, or keep a list for each. For "
                    f"a list that holds everywhere, write backend={_ANY_BACKEND} in its header.",
                )
            texts.append(text)
        return texts

    def place(self, root: Path, files: Sequence[str]) -> None:
        """Finds the listed files among a run's."""
        entries = self._golden.entries
        self._root, self._translator = root, IdTranslator(root, files, entries)
        listed = self._listed_jax
        self.upgraded_from = listed if is_upgrade(root, listed, self._jax) else ""
        self._anywhere = {entry.id for entry in entries if ANYWHERE in entry.comment}
        self._golden = self._golden._replace(entries=[])  # The translator has them now.

    def undiscovered(self, found: Discovered) -> list[File]:
        """The listed files that the command line asks for, and pytest did not find."""
        root, translator = self._root, self._translator
        ids = {file.id for file in found.files}
        scope = [Path(path) for path in found.typed_paths]

        def is_asked_for(path: Path) -> bool:
            return not scope or any(path.resolve().is_relative_to(p.resolve()) for p in scope)

        # A directory whose conftest fails stands in `ids` for its files.
        lacking = [f for f in translator.files() - ids if ids.isdisjoint(map(str, Path(f).parents))]
        files = [f for f in sorted(lacking) if is_asked_for(root / f)]
        adds_to_it = self._request.update_golden and not any(path.is_dir() for path in scope)
        if (
            translator.gone
            and translator.gone == translator.files()
            and not files
            and not adds_to_it
        ):
            raise UsageError(
                f"No file in {self._request.expected}, such as {min(translator.gone)}, "
                "is near the tests.",
                "Check that it is this suite's list.",
            )
        return [File(f, os.path.abspath(root / f), undiscovered=True) for f in files]

    def notices(self) -> list[str]:
        path = self._request.expected
        if path and not self._translator.files() and not self._request.update_golden:
            return [f"{path} lists no test, so nothing can regress."]
        return []

    def listed(self, file: str) -> dict[str, Expectation]:
        """What the golden list expects of the tests in a file, by their identities."""
        return {
            id: Expectation.PASS
            if self._knows_backend and line not in self._anywhere
            else Expectation.PASS_ANYWHERE
            for line, id in self._translator.listed(file).items()
        }

    def expectation(self, id: str, listed: Expectation | None) -> Expectation | None:
        if self.skip.reason(id) is not None:
            return Expectation.SKIP
        if self.flaky.reason(id) is not None:
            return Expectation.FLAKY
        return listed

    def write(self, run: Run) -> None:
        self._write_outcomes(run)
        path = self._request.expected
        if self._request.update_golden and judge(run) is Verdict.PASSED:
            notify(f"added {plural(self.add_to_golden(run), 'test')} to {path}")
        elif self._request.update_golden:
            notify(f"{path} is unchanged: an update needs a complete run with no regression")

    def _write_outcomes(self, run: Run) -> None:
        request, results = self._request, run.results()
        for path, ids in (
            (request.passing, (r.id for r in results if r.outcome is Outcome.PASSED)),
            (request.failing, (r.id for r in results if r.outcome.is_failure)),
        ):
            if path:
                write_list(
                    path, TestList(sorted(GoldenEntry(self._translator.new_line(id)) for id in ids))
                )

    def add_to_golden(self, run: Run) -> int:
        """Adds the tests that passed at the first try, and follows those that have moved.

        Returns how many it added.
        """
        path = self._request.expected
        assert path
        with editing(self._cache, path):
            # Read again: another shard may have added to it meanwhile.
            before = read_golden(path) if path.exists() else TestList([])
            update = GoldenUpdate(before, run, self._translator)
            if (after := update.golden()) != before or not path.exists():
                write_list(path, after)
            if are_jaxs_own(self._root):
                known = self._read_unlisted() or TestList([])
                write_list(_unlisted_path(path), update.unlisted(known, after))
        return len(after.entries) - len(before.entries) + update.dropped

    def _read_unlisted(self) -> TestList | None:
        path = self._request.expected and _unlisted_path(self._request.expected)
        return read_list(path) if path and path.exists() else None

    def upgrade(self, run: Run) -> JaxUpgraded:
        """Once all files are collected, says which tests the list's jax did not have."""
        if (unlisted := self._read_unlisted()) is None:
            return JaxUpgraded(self.upgraded_from)
        known = {without_file(entry.id) for entry in unlisted.entries}
        tests = [r.id for r in run.results() if not r.expected and r.id != r.planned.test]
        new = [id for id in tests if without_file(run.identity_of(id)) not in known]
        return JaxUpgraded(self.upgraded_from, new)


def _unlisted_path(golden: Path) -> Path:
    return golden.with_name(f"{golden.name}.unlisted")


def lists_of_finished_run(request: SuiteRequest, config: Config, run: Run) -> Lists:
    """The lists of a run that other processes made, ready to be written."""
    lists = Lists(request, Cache(config.settings.cache_dir))
    lists.place(root_here(run, config.root), planned_files(run))
    return lists


def planned_files(run: Run) -> list[str]:
    return sorted({result.planned.test for result in run.results()})


def digest_of(golden: TestList) -> str:
    return digest(*(entry.id for entry in golden.entries))


def root_here(run: Run, repository: Path) -> Path:
    """The directory that a run's ids are relative to. One from another machine may not exist."""
    return Path(run.suite.root) if run.suite and Path(run.suite.root).is_dir() else repository


def read_golden(path: Path) -> TestList:
    golden = read_list(path)
    for entry in golden.entries:
        if "::" not in entry.id:
            raise UsageError(
                f"{path} has the line {entry.id[:200]!r}, which is not a test id.",
                "Write ids such as nn_test.py::Class::test, and start comments with #.",
            )
    return golden


@contextmanager
def editing(cache: Cache, path: Path) -> Iterator[None]:
    lock = cache.directory("list-locks") / digest(os.path.realpath(path))
    with locked(lock, f"another jaxci to finish with {path}"):
        yield


def _check_paths(request: SuiteRequest) -> None:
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
