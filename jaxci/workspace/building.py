"""Bazel commands that build, for the jobs that go on to use what was built."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from jaxci.bazel import events as bep
from jaxci.config.load import Config
from jaxci.errors import BuildError, JaxciError, MachineError, RemoteError, UsageError
from jaxci.host.cache import Cache
from jaxci.host.listener import Progress, notify
from jaxci.host.logs import open_text_log
from jaxci.host.process import ProcessResult, capture
from jaxci.model import Accelerator, Cause
from jaxci.toolchain.bazel import Bazel
from jaxci.workspace.flags import prepare_bazel
from jaxci.workspace.remote import Remote
from jaxci.workspace.runner import BazelExit, Runner
from jaxci.workspace.xla_override import Override

_ERRORS = {Cause.BUILD: BuildError, Cause.USAGE: UsageError, Cause.REMOTE: RemoteError}


class PreparedBuild(NamedTuple):
    bazel: Bazel
    remote: Remote
    flags: list[str]
    software: dict[str, str]


def prepare_build(
    config: Config, accelerator: Accelerator | None, flags: Sequence[str]
) -> PreparedBuild:
    """Connects to the remote services, and has Bazel confirm which XLA it will build."""
    xla = Override(config, flags, "build")
    bazel = prepare_bazel(config)
    bazel.environment.update(xla.environment())
    remote = Remote(config, accelerator, flags)
    remote.connect(bazel)
    all_flags = [*remote.around(flags), *xla.flags()]
    software = xla.confirm(bazel, ["build", *all_flags])
    for notice in (*remote.notices, *xla.notices):
        notify(notice)
    return PreparedBuild(bazel, remote, all_flags, software)


class Builder:
    def __init__(self, config: Config, prepared: PreparedBuild, runner: Runner) -> None:
        self.config, self.software = config, prepared.software
        self._bazel, self._flags, self._runner = prepared.bazel, prepared.flags, runner
        self.version = ""  # Bazel's, once `outputs_of` has run.

    def attempt(
        self,
        command: str,
        flags: Sequence[str],
        targets: Sequence[str],
        on_event: Callable[[bep.BuildEvent], None] = lambda _: None,
    ) -> BazelExit:
        """Runs a Bazel command. A failure is returned; `failure` turns it into an error."""
        all_flags = [*self._flags, "--show_result=0", *flags, *self._runner.flags]
        return self._runner.run([command, *all_flags, "--", *targets], on_event)

    def outputs_of(self, target: str) -> list[Path]:
        """Builds a target, and returns its files."""
        events: list[bep.BuildEvent] = []
        end = self.attempt("build", ["--remote_download_outputs=toplevel"], [target], events.append)
        if error := failure(end):
            raise error
        for started in [event for event in events if isinstance(event, bep.BuildStarted)]:
            self.version = started.version
        roots = [event.path for event in events if isinstance(event, bep.ExecutionRoot)]
        query = self._capture("cquery", *self._flags, "--output=files", "--", target)
        if not query.ok:
            raise BuildError(f"`bazel cquery` failed: {query.explain()}", "Correct that.")
        return [root / name for root in roots[:1] for name in query.stdout.strip().splitlines()]

    def shut_down(self) -> None:
        self._capture("shutdown")

    def expunge(self) -> None:
        self._capture("clean", "--expunge")

    def _capture(self, *arguments: str) -> ProcessResult:
        bazel = self._bazel
        return capture(bazel.command(*arguments), bazel.environment, cwd=self.config.cwd)


def failure(end: BazelExit) -> JaxciError | None:
    if not end.failed:
        return None
    problem = end.problem()
    return _ERRORS.get(problem.cause, MachineError)(
        problem.text, f"Bazel's output is in {end.log}."
    )


def is_absent(error: str) -> bool:
    """Whether Bazel's error says that this workspace has no such target or package."""
    signs = ("no such target '//", "no such package '", "no targets found")
    return any(sign in error for sign in signs) and "no such package '@" not in error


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
        prepared, events = prepare_build(config, accelerator, flags), scratch / "events"
        runner = Runner(
            prepared.bazel, prepared.remote, config.cwd, events, file, progress, str(log)
        )
        yield Builder(config, prepared, runner)


def planned_flags(
    config: Config, accelerator: Accelerator | None, flags: Sequence[str]
) -> list[str]:
    """The flags that `prepare_build` would give, found without fetching or contacting anything."""
    xla = Override(config, flags, "build", fetch=False)
    return [*Remote(config, accelerator, flags).around(flags), *xla.flags()]
