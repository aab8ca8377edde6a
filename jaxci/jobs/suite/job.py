"""The job from end to end: prove the backend, find the files, run each phase, report."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from jaxci.bazel.flags import shown
from jaxci.config.load import Config
from jaxci.devices.session import Session
from jaxci.errors import UsageError
from jaxci.host import git
from jaxci.host.cache import Cache, digest
from jaxci.host.console import say
from jaxci.jobs.quarantine import Quarantine
from jaxci.jobs.recording import CannotResume, context_of, recording
from jaxci.jobs.rerun import jax_variables, rerun_settings
from jaxci.jobs.suite.collection import Collection, needs_own_process, source_of
from jaxci.jobs.suite.execution import Execution
from jaxci.jobs.suite.journal import Journal
from jaxci.jobs.suite.lists import Lists
from jaxci.jobs.suite.preparation import Prepared, prepare
from jaxci.jobs.suite.request import Request
from jaxci.jobs.suite.site import Question
from jaxci.model import MULTI, SINGLE, Context, Need, Notice, SuiteFound, TestPlanned
from jaxci.report.progress import Progress
from jaxci.results.directory import EVENTS, ResultsDirectory, fresh_results
from jaxci.results.events import read_run
from jaxci.results.run import Run
from jaxci.suite import backend
from jaxci.suite.backlog import Backlog
from jaxci.suite.crew import Crew
from jaxci.suite.history import History
from jaxci.suite.messages import Discovered, File
from jaxci.text import plural

_TELLING = ("JAXCI_PYTHON", "JAXCI_JAX_VERSION", "JAXCI_OUTPUT_DIR", backend.PLUGINS_VARIABLE)


def run_suite(config: Config, request: Request, cwd: Path, program: str, results_dir: Path) -> Run:
    cache = Cache(config.settings.cache_dir)
    # Cleared first: a run that cannot start must not leave the last one's green behind.
    with fresh_results(results_dir, request.resume) as results, cache.scratch() as scratch:
        lists, session = Lists(request, cache), Session(config, scratch)
        earlier = _to_resume(results) if request.resume else None
        with session.opened():
            prepared = prepare(config, request, session, cwd)
            notices = [*prepared.notices, *lists.mismatches(prepared.software)]
            context = _context(config, prepared)
            say(f"testing on {context.plugin or context.inventory.describe()}")
            with recording(config, context, results, earlier) as recorder, Progress() as progress:
                recorder.emit(*map(Notice, notices))
                quarantine = Quarantine(config, context.inventory, session, recorder, progress)
                journal = Journal(recorder, results, progress, quarantine)
                _Suite(request, prepared, lists, journal, program).run(results_dir)
    if recorder.run.suite:
        lists.write(recorder.run)
    return recorder.run


def _variables(config: Config) -> list[str]:
    return rerun_settings(config, [*_TELLING, *jax_variables(config)])


def _to_resume(results: ResultsDirectory) -> Run | None:
    events = results.path / EVENTS
    run = read_run(events) if events.exists() and events.stat().st_size else None
    if run and run.suite:
        return run
    say(f"{results.path} holds no suite run to resume; starting one")
    results.clear()
    return None


def _context(config: Config, prepared: Prepared) -> Context:
    found = prepared.backend
    plugin = f"the plugin {found.name} ({found.device_kind})" if backend.is_plugin(found) else ""
    context = context_of(config, "suite", prepared.site.pool.inventory, prepared.software, plugin)
    return replace(context, settings=context.settings | jax_variables(config))


class _Suite:
    def __init__(
        self, request: Request, prepared: Prepared, lists: Lists, journal: Journal, program: str
    ) -> None:
        self._request = request
        self._prepared = prepared
        self._site = prepared.site
        self._lists = lists
        self._journal = journal
        self._program = program
        self._solitary: set[File] = set()
        marker = self._site.recipe.setup.marker
        self._collection = Collection(request, lists, journal, marker, self._rerun)

    def run(self, results_dir: Path) -> None:
        site, collection, name = self._site, self._collection, self._prepared.backend.name
        with site.crew(Need(), self._journal, self._solitary) as crew:
            found = self._discover(crew)
            history = History(Cache(site.config.settings.cache_dir), found.root, name)
            self._begin(found, history)
            cached = bool(site.recipe.setup.cache)
            execution = Execution(self._request, self._journal, name, found.maxfail, cached)
            self._phase(SINGLE, Need(), found.files, crew, execution, history)
        self._on_whole_devices(Need(), execution)
        if collection.for_multi and not execution.stopped:
            with site.crew(Need(devices=None), self._journal, self._solitary) as crew:
                self._phase(
                    MULTI, Need(devices=None), collection.for_multi, crew, execution, history
                )
            self._on_whole_devices(Need(devices=None), execution)
        subset = self._request.arguments or any(file.selectors for file in found.files)
        whole_files = not subset and self._request.shard == (1, 1)
        history.add(self._journal.recorder.run, results_dir, whole_files)

    def _discover(self, crew: Crew) -> Discovered:
        question = Question()
        crew.work(question)
        if not isinstance(question.answer, Discovered):
            raise UsageError(
                f"pytest could not start: {question.ending}",
                "Check the paths, the pytest arguments and the conftest files.",
            )
        return question.answer

    def _begin(self, found: Discovered, history: History) -> None:
        recorder, golden = self._journal.recorder, self._request.expected
        fingerprint = self._fingerprint(found)
        if not (earlier := recorder.run.suite):
            path = os.path.abspath(golden) if golden else None
            recorder.emit(
                SuiteFound(
                    found.root,
                    fingerprint,
                    path,
                    history.causes(),
                    self._request.shard,
                    self._selection(found),
                )
            )
            recorder.emit(*(TestPlanned(f.id, rerun_parts=self._rerun(f)) for f in found.files))
        elif earlier.fingerprint != fingerprint:
            raise CannotResume(
                "The run to resume had other arguments, sources, devices or software.",
                "Resume it as it was started, or leave out --resume.",
            )
        self._solitary.update(filter(needs_own_process, found.files))
        notices = self._lists.place(Path(found.root), [f.id for f in found.files], found.folders)
        if kept := sum(bool(result.attempts) for result in recorder.run.results()):
            notices.append(f"Resumed, with the results of {plural(kept, 'test')} carried over.")
        recorder.emit(*map(Notice, notices))

    def _selection(self, found: Discovered) -> dict[str, str]:
        files = sorted(found.files, key=lambda file: file.id)
        return {
            "test files": digest(
                *(f"{f.id} {f.selectors} {source_of(f).decode('latin-1')}" for f in files)
            ),
            "tracked files": digest(git.state(Path(found.root), self._site.config.environment)),
            "pytest arguments": digest(*self._request.arguments),
            "golden list": self._lists.golden_digest,
            "skip and flaky lists": self._lists.digest(),
            "durations": self._lists.sharding.digest(),
        }

    def _fingerprint(self, found: Discovered) -> str:
        request, site = self._request, self._site
        folders = sorted({folder for file in found.files for folder in Path(file.path).parents})
        files = [*found.files, *(File("", str(folder / "conftest.py")) for folder in folders)]
        sources = [digest(repr(file), source_of(file).decode("latin-1")) for file in files]
        sources.append(git.state(Path(found.root), site.config.environment))
        variables = _variables(site.config)
        asked = (request.arguments, request.shard, request.expected, self._lists.digest())
        balance = [self._lists.sharding.digest()] if request.durations else []
        machine = (site.pool.inventory.describe(), self._prepared.software)
        return digest(repr(asked), repr(machine), *variables, *sources, *balance)

    def _phase(
        self,
        name: str,
        need: Need,
        files: Sequence[File],
        crew: Crew,
        execution: Execution,
        history: History,
    ) -> None:
        journal = self._journal
        journal.activity = f"collecting {plural(len(files), 'file')}"
        self._collection.begin(name, files, crew.size)
        crew.work(self._collection)
        execution.begin(name, files, history.forecast(), crew.size)
        execution.shared, journal.activity = self._site.pool.order(need).is_shared(), ""
        left = plural(len(execution.backlog), "test")
        journal.progress.line(f"jaxci: {name} phase: {left}, {plural(crew.size, 'worker')}")
        crew.work(execution)

    def _on_whole_devices(self, need: Need, execution: Execution) -> None:
        """After the other workers have gone, since an exclusive lease would wait for them."""
        if execution.need_whole_device and not execution.stopped:
            execution.backlog, execution.shared = Backlog(execution.need_whole_device), False
            with self._site.crew(replace(need, exclusive=True), self._journal) as crew:
                crew.work(execution)

    def _rerun(self, file: File) -> tuple[str, str, str]:
        request, recipe = self._request, self._site.recipe
        options = {
            "--python": request.python,
            "--plugin": request.plugin and "=".join(map(str, request.plugin)),
            "--platform": request.platform,
            "--timeout": request.timeout != Request().timeout and f"{request.timeout:g}",
        }
        words = [self._program, "suite", *(f"{k}={v}" for k, v in options.items() if v)]
        words += ["--jax-tests"] * request.jax_tests
        words += ["--wheels" if request.wheels else "--fresh-env"] * request.fresh_env
        settings = _variables(self._site.config)
        base = recipe.cwd if request.jax_tests else Path.cwd()
        inside = Path(file.path).is_relative_to(base)
        path = os.path.relpath(file.path, base) if inside else file.path
        after = " ".join(["--", *shown(request.arguments)]) if request.arguments else ""
        return " ".join([*settings, shlex.join(words)]), path, after
