"""`jaxci build`: `bazel build` with the project's flags for the accelerator."""

from collections.abc import Sequence

from jaxci.bazel.events import BuildEvent, Metrics
from jaxci.config.load import Config
from jaxci.devices.discovery import choose_accelerator
from jaxci.host.listener import notify
from jaxci.results.directory import fresh_results
from jaxci.results.locations import DEFAULT_RESULTS
from jaxci.workspace.building import building, failure, planned_flags, prepare_build
from jaxci.workspace.flags import format_command, project_flags, with_backend, with_python_version
from jaxci.workspace.plain_bazel import BazelInvocation
from jaxci.workspace.runner import BAZEL_LOG


class PlainBuild:
    def __init__(self, config: Config, targets: Sequence[str], flags: Sequence[str]) -> None:
        self._config = config = with_python_version(config)
        config.require_workspace()
        self._accelerator = choose_accelerator(config)
        self._flags = [*project_flags(config, self._accelerator), *flags]
        self._targets = with_backend(targets or config.project.bazel.targets, self._accelerator)

    def describe(self) -> str:
        config = self._config
        flags = planned_flags(config, self._accelerator, self._flags)
        return format_command(config, config.program, ["build", *flags, "--", *self._targets])

    def run_or_hand_over(self) -> BazelInvocation | None:
        """Returns the command of a local build, for the caller to run. Runs a remote one itself."""
        if self._config.settings.remote_execution:
            self._run_watched()
            return None
        bazel, _, flags, _ = prepare_build(self._config, self._accelerator, self._flags)
        command = bazel.command("build", *flags, "--", *self._targets)
        return BazelInvocation(command, bazel.environment, self._config.cwd)

    def _run_watched(self) -> None:
        """Enforces the queue timeout, since Bazel would wait for a remote worker for ever."""
        config = self._config
        events: list[BuildEvent] = []
        with (
            fresh_results(config.root / DEFAULT_RESULTS / "build") as results,
            building(config, self._accelerator, self._flags, results.claim(BAZEL_LOG)) as builder,
        ):
            if error := failure(builder.attempt("build", [], self._targets, events.append)):
                raise error
        for done in [event for event in events if isinstance(event, Metrics)]:
            notify(f"actions: {done.local} local, {done.remote} remote, {done.cached} cached")
