"""`jaxci xla build`: get the source, configure, fetch, build, and then test if asked."""

import re
import shlex
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from jaxci.bazel import events as bep
from jaxci.bazel.flags import shown, take_flag
from jaxci.bazel.profile import Action, slowest_actions
from jaxci.bazel_test import plan
from jaxci.bazel_test.job import TestJob
from jaxci.config.load import Config
from jaxci.config.preset import Facts, preset_for
from jaxci.config.project import Project, RemoteTable
from jaxci.devices.discovery import discover
from jaxci.errors import MachineError
from jaxci.host.cache import Cache, digest
from jaxci.host.files import write_atomically
from jaxci.host.listener import Progress, notify
from jaxci.host.logs import open_text_log
from jaxci.host.machine import measure
from jaxci.host.stored import readable_json
from jaxci.job.rerun import rerun_results, rerun_settings
from jaxci.model import Accelerator, Cause, Inventory, Problem
from jaxci.report.html.document import Page, plain_page
from jaxci.report.html.file import add_page
from jaxci.results.directory import ResultsDirectory
from jaxci.workspace.flags import (
    compute_capabilities,
    format_command,
    prepare_bazel,
    project_flags,
    with_python_version,
)
from jaxci.workspace.remote import Remote
from jaxci.workspace.runner import Runner
from jaxci.xla.configure import RC_NAME, configure, require_room
from jaxci.xla.of_jaxlib import source_of_jaxlib
from jaxci.xla_source.dependency import XlaDependency
from jaxci.xla_source.source import Kind, is_xla, require_source

LOG, REPORT, PROFILE = "logs/xla-build.log", "build.json", "build.profile.gz"
_PAUSES = (2, 20)
_SLOWEST = 10
_FETCH_FAILURE = re.compile(r"Error downloading|error occurred during the fetch of repository")


class XlaBuildRequest(NamedTuple):
    targets: Sequence[str]
    cuda: bool
    configure: Sequence[str]
    flags: Sequence[str]
    test: bool
    min_disk: int
    min_memory: int


class XlaBuildReport(msgspec.Struct):
    software: dict[str, str]
    backend: str
    problem: Problem | None = None
    seconds: float = 0.0
    executed: int = 0
    cached: int = 0
    cache_hit_rate: float | None = None
    slowest: list[Action] = []
    format: int = 1

    def text(self) -> str:
        verdict = "BUILD FAILED" if self.problem else "BUILT"
        lines = [f"{verdict} for {self.backend}: XLA {self.software['xla']}"]
        lines.append(f"Patches: {self.software['xla_patches']}")
        if self.cache_hit_rate is not None:
            rate = f"{self.cached} cached ({self.cache_hit_rate:.0%})"
            lines.append(f"{self.seconds:.0f} s; actions: {self.executed} run, {rate}")
        lines += [f"{action.seconds:9.1f} s  {action.name}" for action in self.slowest]
        return "\n".join([*lines, *([self.problem.text] if self.problem else [])])

    def page(self) -> Page:
        text, remedy = self.text(), f"Read {LOG}." if self.problem else ""
        return plain_page(text.partition("\n")[0], self.software, text, remedy)


class XlaBuild:
    def __init__(self, config: Config, request: XlaBuildRequest, program: str) -> None:
        self._request, self._program, self._caller = request, program, config
        self._cache = Cache(config.settings.cache_dir)
        # One output base for every tree, so that the next commit reuses what it can.
        self._output_base = config.settings.bazel_output_base or self._cache.root / "xla-output"

    def default_results(self) -> Path:
        """Never inside XLA's tree."""
        root = self._caller.root
        return self._cache.root / "xla-results" if is_xla(root) else root / "test-artifacts"

    def prepare(self, check_room: bool) -> None:
        request = self._request
        if check_room:
            require_room(self._output_base, measure(), request.min_disk, request.min_memory)
        source = require_source(XlaDependency(self._caller))
        self._obtained = (
            source_of_jaxlib(source) if source.kind is Kind.HEADERS else source
        ).obtain()
        self._obtained.announce()
        assert self._obtained.tree
        self._config = self._config_in(self._obtained.tree)
        self._inventory = self._devices()
        self._startup = [f"--bazelrc={self._configure()}"]
        self._remote = Remote(self._config, self._config.settings.accelerator, self._flags())

    def _config_in(self, tree: Path) -> Config:
        caller, cuda = self._caller, self._request.cuda
        settings = replace(
            caller.settings,
            accelerator=Accelerator.CUDA if cuda else Accelerator.SIMULATED,
            bazel_output_base=self._output_base,
            xla_git_dir=None,
            xla_commit=None,
            clone_main_xla=False,
            xla_apply_patches=None,
        )
        project = msgspec.convert(preset_for("xla", tree, Facts(settings.cuda_version)), Project)
        remote = _with_properties(project.remote, caller.project.remote)
        project = msgspec.structs.replace(project, devices=caller.project.devices, remote=remote)
        return with_python_version(Config(caller.environment, settings, project, tree, tree))

    def _devices(self) -> Inventory | None:
        """A build needs no GPU, but compiles only for those that are there."""
        try:
            return discover(self._config)
        except MachineError:
            if self._request.test:
                raise
            return None

    def _configure_arguments(self) -> list[str]:
        names = compute_capabilities(self._config, self._inventory)
        for_cuda = ["--backend=CUDA", "--nccl", f"--cuda_compute_capabilities={','.join(names)}"]
        return [*(for_cuda if self._request.cuda else ["--backend=CPU"]), *self._request.configure]

    def _configure(self) -> Path:
        tree, arguments = self._config.root, self._configure_arguments()
        if (tree / RC_NAME).exists():
            notify(f"warning: Bazel also reads {tree / RC_NAME}, from an earlier configure.py")
        with self._cache.scratch() as scratch:
            text = configure(tree, arguments, self._config.environment, scratch)
        path = self._cache.directory("xla-configured") / f"{digest(text)}.bazelrc"
        write_atomically(path, text)
        return path

    def _flags(self) -> list[str]:
        # configure.py has chosen the compilers, and the preset's choice must not undo that.
        own = project_flags(self._config, self._config.settings.accelerator, self._inventory)
        own = [flag for flag in own if flag not in ("--config=cuda_nvcc", "--config=nonccl")]
        if self._request.targets:  # A test that is named runs even if it needs no GPU.
            own = [flag.replace("_filters=gpu,", "_filters=") for flag in own]
        untouched = ["--experimental_convenience_symlinks=ignore", "--lockfile_mode=off"]
        return ["--compilation_mode=opt", *own, *untouched, *self._request.flags]

    def _command(self, *flags: str) -> list[str]:
        return ["build", *self._remote.around(self._flags()), *flags, "--", *self._targets()]

    def _targets(self) -> Sequence[str]:
        return self._request.targets or self._config.project.bazel.targets

    def describe(self) -> str:
        def step(title: str, *flags: str) -> str:
            command = format_command(
                self._config, self._program, self._command(*flags), self._startup
            )
            return f"# {title}\n{command}"

        blocks = [
            f"# XLA {self._obtained.source.describe()}\ncd {shlex.quote(str(self._config.root))}",
            f"# The rc file comes from: configure.py {shlex.join(self._configure_arguments())}",
            step(f"Fetch. A failed download is tried {len(_PAUSES)} more times.", "--nobuild"),
            step("Build."),
        ]
        return "\n\n".join(
            [
                *blocks,
                *([self.tests(self.default_results()).describe()] if self._request.test else []),
            ]
        )

    def build(self, results: ResultsDirectory) -> XlaBuildReport:
        build = XlaBuildReport(
            self._obtained.software(), "CUDA" if self._request.cuda else "the CPU"
        )
        bazel = prepare_bazel(self._config)
        bazel = bazel._replace(startup=(*bazel.startup, *self._startup))
        self._remote.connect(bazel)
        for notice in self._remote.notices:
            notify(notice)
        started = time.monotonic()
        with (
            self._cache.scratch() as scratch,
            open_text_log(results.claim(LOG)) as log,
            Progress() as progress,
        ):
            root, events = self._config.root, scratch / "events"
            runner = Runner(bazel, self._remote, root, events, log, progress, LOG)
            build.problem = self._fetch(runner) or self._compile(runner, results, build)
        build.seconds = round(time.monotonic() - started, 1)
        results.write(REPORT, readable_json(build))
        add_page(results, build.page())
        return build

    def _fetch(self, runner: Runner) -> Problem | None:
        for pause in (*_PAUSES, None):
            end = runner.run(self._command(*runner.flags, "--nobuild"), lambda _: None)
            if not end.failed or not any(_FETCH_FAILURE.search(error) for error in end.errors):
                return end.problem() if end.failed else None
            if pause:
                notify(f"a fetch failed; trying again in {pause} s")
                time.sleep(pause)
        return Problem(Cause.REMOTE, end.problem().text)

    def _compile(
        self, runner: Runner, results: ResultsDirectory, build: XlaBuildReport
    ) -> Problem | None:
        built: list[str] = []

        def on_event(event: bep.BuildEvent) -> None:
            if isinstance(event, bep.TargetBuilt):
                built.append(event.label)
            elif isinstance(event, bep.Metrics):
                build.executed, build.cached = event.executed, event.cached + event.up_to_date

        own_profile = take_flag(self._request.flags, "profile")[0]
        profile = self._config.root / own_profile if own_profile else results.claim(PROFILE)
        end = runner.run(self._command(*runner.flags, f"--profile={profile.absolute()}"), on_event)
        total = build.executed + build.cached
        build.cache_hit_rate = build.cached / total if total else None if end.failed else 1.0
        build.slowest = slowest_actions(profile, _SLOWEST)
        if not end.failed and not built:
            return Problem(Cause.USAGE, "Nothing was built: the tag filters leave no target.")
        return end.problem() if end.failed else None

    def tests(self, results: Path) -> TestJob:
        caller, request = self._caller, self._request

        def rerun(label: str) -> str:
            backend = f"--backend={'cuda' if request.cuda else 'cpu'}"
            words = [self._program, "xla", "build", "--test", backend, label]
            words.append(rerun_results(caller, results))
            words += [f"--configure={argument}" for argument in request.configure]
            flags = ["--", *request.flags] if request.flags else []
            return " ".join([*rerun_settings(caller), *shown([*words, *flags])])

        # The flags are given whole, so that the tests use what was just built.
        project = msgspec.structs.replace(self._config.project, bazel=Project().bazel)
        # configure.py leaves out large tests, which is not meant for one that is named.
        sizes = ["--test_size_filters="] if request.targets else []
        asked = plan.BazelTestRequest(
            self._targets(),
            flags=[*sizes, *self._flags()],
            startup=self._startup,
            software=self._obtained.software(),
            rerun=rerun,
        )
        return TestJob(self._config._replace(project=project), asked, self._program)


def _with_properties(preset: RemoteTable, own: RemoteTable) -> RemoteTable:
    """The repository knows its workers. XLA's tests say what they need, unless it says more."""
    is_default = own.test_properties == RemoteTable().test_properties
    for_tests = (preset if is_default else own).test_properties
    return msgspec.structs.replace(preset, properties=own.properties, test_properties=for_tests)
