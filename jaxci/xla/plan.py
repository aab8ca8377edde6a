"""A configured tree of XLA, and the Bazel commands that build and test it."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from jaxci.bazel.flags import shown
from jaxci.bazel_test.job import TestJob
from jaxci.bazel_test.plan import BazelTestRequest
from jaxci.config.load import Config
from jaxci.config.preset import Facts, preset_for
from jaxci.config.project import Project, RemoteTable
from jaxci.devices.discovery import discover
from jaxci.errors import MachineError
from jaxci.job.rerun import rerun_results, rerun_settings
from jaxci.model import Accelerator, Inventory
from jaxci.workspace.flags import (
    compute_capabilities,
    format_command,
    project_flags,
    with_python_version,
)
from jaxci.workspace.remote import Remote
from jaxci.xla.configure import configure
from jaxci.xla.of_jaxlib import source_of_jaxlib
from jaxci.xla.request import XlaBuildRequest, output_base, results_directory
from jaxci.xla_source.dependency import XlaDependency
from jaxci.xla_source.source import Kind, ResolvedXla, require_source

FETCH_PAUSES = (2, 20)  # Seconds before each retry of a failed download.


def fetch_source(config: Config) -> ResolvedXla:
    """The repository's whole XLA, with its patches, even if it uses only jaxlib's headers."""
    source = require_source(XlaDependency(config))
    xla = (source_of_jaxlib(source) if source.kind is Kind.HEADERS else source).obtain()
    xla.announce()
    return xla


class XlaBuildPlan:
    def __init__(
        self, caller: Config, request: XlaBuildRequest, backend: str, xla: ResolvedXla
    ) -> None:
        """Runs configure.py. `caller` is the user's configuration, and `config` that of XLA."""
        assert xla.tree
        self.request, self.xla, self.cuda = request, xla, backend == "cuda"
        self._caller, self._backend = caller, backend
        self.config = _config_in(xla.tree, caller, self.cuda)
        self._inventory = self._devices()
        self.startup = [f"--bazelrc={configure(self.config, self._configure_arguments())}"]
        self.remote = Remote(self.config, self.config.settings.accelerator, self._flags())

    def _devices(self) -> Inventory | None:
        """A build needs no GPU, but compiles only for those that are there."""
        try:
            return discover(self.config)
        except MachineError:
            if self.request.test:
                raise
            return None

    def _configure_arguments(self) -> list[str]:
        names = compute_capabilities(self.config, self._inventory)
        for_cuda = ["--backend=CUDA", "--nccl", f"--cuda_compute_capabilities={','.join(names)}"]
        return [*(for_cuda if self.cuda else ["--backend=CPU"]), *self.request.configure]

    def _flags(self) -> list[str]:
        # configure.py has chosen the compilers, and the preset's choice must not undo that.
        own = project_flags(self.config, self.config.settings.accelerator, self._inventory)
        own = [flag for flag in own if flag not in ("--config=cuda_nvcc", "--config=nonccl")]
        if self.request.targets:  # A test that is named runs even if it needs no GPU.
            own = [flag.replace("_filters=gpu,", "_filters=") for flag in own]
        read_only = ["--experimental_convenience_symlinks=ignore", "--lockfile_mode=off"]
        return ["--compilation_mode=opt", *own, *read_only, *self.request.flags]

    def _targets(self) -> Sequence[str]:
        return self.request.targets or self.config.project.bazel.targets

    def command(self, *flags: str) -> list[str]:
        return ["build", *self.remote.around(self._flags()), *flags, "--", *self._targets()]

    def describe(self) -> str:
        def step(title: str, *flags: str) -> str:
            program, arguments = self._caller.program, self.command(*flags)
            return f"# {title}\n{format_command(self.config, program, arguments, self.startup)}"

        blocks = [
            f"# XLA {self.xla.source.describe()}\ncd {shlex.quote(str(self.config.root))}",
            f"# The rc file comes from: configure.py {shlex.join(self._configure_arguments())}",
            step(f"Fetch. A failed download is tried {len(FETCH_PAUSES)} more times.", "--nobuild"),
            step("Build."),
        ]
        if self.request.test:
            blocks.append(self.tests().describe())
        return "\n\n".join(blocks)

    def tests(self) -> TestJob:
        # The flags are given whole, so that the tests use what was just built.
        project = msgspec.structs.replace(self.config.project, bazel=Project().bazel)
        # configure.py leaves out large tests, which is not meant for one that is named.
        sizes = ["--test_size_filters="] if self.request.targets else []
        request = BazelTestRequest(
            self._targets(),
            flags=[*sizes, *self._flags()],
            startup=self.startup,
            software=self.xla.software(),
            rerun=self._rerun_command,
        )
        return TestJob(self.config._replace(project=project), request, self._caller.program)

    def _rerun_command(self, label: str) -> str:
        caller, request = self._caller, self.request
        words = [caller.program, "xla", "build", "--test", f"--backend={self._backend}", label]
        words.append(rerun_results(caller, results_directory(caller, request)))
        words += [f"--configure={argument}" for argument in request.configure]
        if request.flags:
            words += ["--", *request.flags]
        return " ".join([*rerun_settings(caller), *shown(words)])


def _config_in(tree: Path, caller: Config, cuda: bool) -> Config:
    """The XLA preset in `tree`, with the caller's devices and remote workers."""
    settings = replace(
        caller.settings,
        accelerator=Accelerator.CUDA if cuda else Accelerator.SIMULATED,
        bazel_output_base=output_base(caller),
        xla_git_dir=None,
        xla_commit=None,
        clone_main_xla=False,
        xla_apply_patches=None,
    )
    project = msgspec.convert(preset_for("xla", tree, Facts(settings.cuda_version)), Project)
    remote = _with_properties(project.remote, caller.project.remote)
    project = msgspec.structs.replace(project, devices=caller.project.devices, remote=remote)
    config = Config(caller.environment, settings, project, tree, tree, program=caller.program)
    return with_python_version(config)


def _with_properties(preset: RemoteTable, own: RemoteTable) -> RemoteTable:
    """Takes the caller's worker properties, and its test properties if it has set any."""
    is_default = own.test_properties == RemoteTable().test_properties
    for_tests = (preset if is_default else own).test_properties
    return msgspec.structs.replace(preset, properties=own.properties, test_properties=for_tests)
