"""Bazel commands that build, for the jobs that go on to use what was built."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from jaxci.bazel import events as bep
from jaxci.config.load import Config
from jaxci.errors import BuildError, JaxciError, MachineError, RemoteError, UsageError
from jaxci.host.cache import Cache
from jaxci.host.console import say
from jaxci.host.logs import open_text_log
from jaxci.host.process import capture
from jaxci.jobs.remote import Remote
from jaxci.jobs.runner import BazelExit, Runner
from jaxci.jobs.workspace import prepare_bazel
from jaxci.jobs.xla.override import Override
from jaxci.model import Accelerator, Cause
from jaxci.report.progress import Progress

_ERRORS = {Cause.BUILD: BuildError, Cause.USAGE: UsageError, Cause.REMOTE: RemoteError}


class Builder:
    def __init__(
        self, config: Config, accelerator: Accelerator | None, flags: Sequence[str], scratch: Path
    ) -> None:
        xla = Override(config, flags, "build")
        self.config = config
        self.bazel = prepare_bazel(config)
        self.bazel.environment.update(xla.environment())
        self.remote = Remote(config, accelerator, flags)
        self.remote.connect(self.bazel)
        self.flags = [*self.remote.around(flags), *xla.flags()]
        self.software = xla.confirm(self.bazel, ["build", *self.flags])
        self.events = scratch / "events"
        self.runner: Runner
        for notice in (*self.remote.notices, *xla.notices):
            say(notice)

    def attempt(
        self,
        command: str,
        flags: Sequence[str],
        targets: Sequence[str],
        on_event: Callable[[bep.BuildEvent], None] = lambda _: None,
    ) -> BazelExit:
        plain = [
            "--color=no",
            "--curses=no",
            "--show_result=0",
            f"--build_event_json_file={self.events}",
        ]
        return self.runner.run([command, *self.flags, *plain, *flags, "--", *targets], on_event)

    def outputs_of(self, target: str) -> list[Path]:
        """Builds it, and returns its files."""
        events: list[bep.BuildEvent] = []
        end = self.attempt("build", ["--remote_download_outputs=toplevel"], [target], events.append)
        if error := failure(end):
            raise error
        roots = [event.path for event in events if isinstance(event, bep.ExecutionRoot)]
        names = self._ask("cquery", *self.flags, "--output=files", "--", target).splitlines()
        return [root / name for root in roots[:1] for name in names]

    def _ask(self, *arguments: str) -> str:
        result = capture(
            self.bazel.command(*arguments), self.bazel.environment, cwd=self.config.cwd
        )
        if not result.ok:
            raise BuildError(f"`bazel {arguments[0]}` failed: {result.explain()}", "Correct that.")
        return result.stdout.strip()

    def shut_down(self) -> None:
        capture(self.bazel.command("shutdown"), self.bazel.environment, cwd=self.config.cwd)

    def expunge(self) -> None:
        capture(
            self.bazel.command("clean", "--expunge"), self.bazel.environment, cwd=self.config.cwd
        )


def failure(end: BazelExit) -> JaxciError | None:
    if not end.status and end.finished:
        return None
    problem = end.problem()
    return _ERRORS.get(problem.cause, MachineError)(
        problem.text, f"Bazel's output is in {end.log}."
    )


@contextmanager
def building(
    config: Config, accelerator: Accelerator | None, flags: Sequence[str], log: Path
) -> Iterator[Builder]:
    config.require_workspace()
    with (
        Cache(config.settings.cache_dir).scratch() as scratch,
        open_text_log(log) as file,
        Progress() as progress,
    ):
        builder = Builder(config, accelerator, flags, scratch)
        builder.runner = Runner(builder.bazel, config.cwd, builder.events, file, progress, str(log))
        if builder.remote.executor:
            builder.runner.queue_timeout = config.settings.remote_queue_timeout
            builder.runner.properties = config.project.remote.properties
        yield builder


def planned_flags(
    config: Config, accelerator: Accelerator | None, flags: Sequence[str]
) -> list[str]:
    """Those of a Builder, found without fetching or contacting anything."""
    xla = Override(config, flags, "build", fetch=False)
    return [*Remote(config, accelerator, flags).around(flags), *xla.flags()]
