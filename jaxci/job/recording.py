"""Records a run of tests, and writes its reports however the run ends."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jaxci import __version__
from jaxci.config.load import Config
from jaxci.config.settings import shown_values
from jaxci.errors import JaxciError, UsageError, machine_error
from jaxci.host import git
from jaxci.host.interrupts import deferred_interrupts
from jaxci.job.last_passed import remember_passes
from jaxci.job.rerun import vendor_variables
from jaxci.model import (
    Cause,
    Context,
    Inventory,
    Notice,
    Problem,
    RunFinished,
    RunResumed,
    RunStarted,
)
from jaxci.report.files import write_reports
from jaxci.report.html.file import add_page
from jaxci.report.html.run import Stored, run_page
from jaxci.results.directory import EVENTS, ResultsDirectory
from jaxci.results.events import FORMAT, Recorder, drop_cut_line
from jaxci.results.run import Run


class CannotResume(UsageError):
    """A refusal to resume. The earlier run keeps its events and logs, and can still be resumed."""


def context_of(
    config: Config, command: str, inventory: Inventory, software: dict[str, str], plugin: str = ""
) -> Context:
    commit, dirty = git.describe(config.root, config.environment)
    settings = shown_values(config.settings) | vendor_variables(config, inventory)
    return Context(
        command, __version__, time.time(), inventory, commit, dirty, software, settings, plugin
    )


@contextmanager
def recording(
    config: Config, context: Context, results: ResultsDirectory, earlier: Run | None = None
) -> Iterator[Recorder]:
    """An interrupt or an expected error inside the block becomes part of the run.

    The job's verdict then says so, and `job` raises an interrupt again.

    `earlier` is the run in `results`, to be continued.
    """
    path = results.path / EVENTS
    if earlier:
        drop_cut_line(path)
    with (path if earlier else results.claim(EVENTS)).open("ab") as file:
        recorder, size = Recorder(file, earlier or Run(context)), file.tell()
        recorder.emit(RunResumed(context.started) if earlier else RunStarted(FORMAT, context))
        recorder.emit(*map(Notice, context.inventory.warnings()))
        interrupted = False
        try:
            yield recorder
        except KeyboardInterrupt:
            interrupted = True
        except CannotResume:
            file.truncate(size)
            raise
        except (JaxciError, OSError) as error:
            expected = error if isinstance(error, JaxciError) else machine_error(error)
            recorder.emit(Problem(Cause(expected.cause), str(expected)))
        # An impatient second Ctrl-C must not cost the reports.
        with suppress(KeyboardInterrupt), deferred_interrupts():
            recorder.emit(RunFinished(time.time(), interrupted))
            _report(config, recorder.run, results)


def _report(config: Config, run: Run, results: ResultsDirectory) -> None:
    write_reports(run, results)
    remember_passes(config, run, results)
    page = run_page(Stored(run, results.path), config.project)
    add_page(results, page, config.settings.cache_dir)
