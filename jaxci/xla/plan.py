"""A configured tree of XLA, and the Bazel commands that build and test it."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from jaxci.bazel.flags import shown, values_of
from jaxci.bazel.rc import RcFiles
from jaxci.bazel_test.job import TestJob
from jaxci.bazel_test.plan import BazelTestRequest
from jaxci.config.load import Config, with_project_defaults
from jaxci.config.preset import Facts, preset_for
from jaxci.config.project import Project, RemoteTable, project_from
from jaxci.devices.discovery import discover
from jaxci.errors import MachineError
from jaxci.host.git import is_commit
from jaxci.job.rerun import rerun_results, rerun_settings
from jaxci.model import Accelerator, Inventory
from jaxci.workspace.flags import (
    compute_capabilities,
    format_command,
    project_flags,
    with_python_version,
)
from jaxci.workspace.remote import Remote
from jaxci.xla.configure import configure, rc_path
from jaxci.xla.of_jaxlib import source_of_jaxlib
from jaxci.xla.request import XlaBuildRequest, output_base, results_directory
from jaxci.xla_source.dependency import XlaDependency
from jaxci.xla_source.source import Kind, ResolvedXla, named_revision, require_source
from jaxci.xla_source.trees import Trees

FETCH_PAUSES = (2, 20)  # Seconds before each retry of a failed download.


def fetch_source(config: Config) -> ResolvedXla:
    """The repository's whole XLA, with its patches, even if it uses only jaxlib's headers."""
    source = require_source(XlaDependency(config))
    xla = (source_of_jaxlib(source) if source.kind is Kind.HEADERS else source).obtain()
    xla.announce()
    return xla


def preview_source(config: Config) -> tuple[str, Path]:
    """Describes the XLA that `fetch_source` would get, and its tree, which may not exist yet."""
    dependency, trees = XlaDependency(config, fetch=False), Trees(config)
    unknown = trees.path_of("COMMIT")
    if revision := named_revision(config):
        return revision, trees.path_of(revision) if is_commit(revision) else unknown
    if dependency.live and dependency.live.unread and not config.settings.xla_git_dir:
        return f"as pinned by {dependency.live.origin}", unknown
    source = require_source(dependency)
    if source.kind is Kind.HEADERS:
        return f"as pinned by jax-v{dependency.jaxlib}", unknown
    return source.describe(), source.tree or trees.path_of(source.commit)


class XlaBuildPlan:
    def __init__(self, caller: Config, request: XlaBuildRequest, backend: str, tree: Path) -> None:
        """Runs and writes nothing. `caller` is the user's configuration, and `config` XLA's."""
        self.request, self.cuda = request, backend == "cuda"
        self._caller, self._backend = caller, backend
        self.config = _config_in(tree, caller, self.cuda)
        self._inventory = self._devices()
        self.startup = [f"--bazelrc={rc_path(caller, 'DIGEST')}"]
        self.remote = Remote(self.config, self.config.settings.accelerator, self._flags())

    def configure(self) -> None:
        self.startup = [f"--bazelrc={configure(self.config, self._configure_arguments())}"]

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
        own = project_flags(self.config, self.config.settings.accelerator, self._inventory)
        own = [flag for preset in own for flag in self._without_compiler(preset)]
        if self.request.targets:  # A test that is named runs even if it needs no GPU.
            own = list(map(_without_required_tags, own))
        read_only = ["--experimental_convenience_symlinks=ignore", "--lockfile_mode=off"]
        return ["--compilation_mode=opt", *own, *read_only, *self.request.flags]

    def _without_compiler(self, flag: str) -> list[str]:
        """Replaces a preset's flag that would undo the compilers or versions of configure.py."""
        if flag in ("--config=cuda_nvcc", "--config=nonccl"):
            return []
        if not (flag.startswith("--config=pjrt_cuda") and self.config.root.is_dir()):
            return [flag]
        expansion = RcFiles(self.config.root, {}).effective("build", [flag])
        versions = dict(filter(None, map(_version_variable, values_of(expansion, "repo_env"))))
        return [
            f"--repo_env=HERMETIC_{library}_VERSION={version}"
            for library, version in versions.items()
            if not values_of(self.request.configure, f"{library.lower()}_version")
        ]

    def _targets(self) -> Sequence[str]:
        return self.request.targets or self.config.project.bazel.targets

    def command(self, *flags: str) -> list[str]:
        return ["build", *self.remote.around(self._flags()), *flags, "--", *self._targets()]

    def describe(self, source: str) -> str:
        def step(title: str, *flags: str) -> str:
            program, arguments = self._caller.program, self.command(*flags)
            return f"# {title}\n{format_command(self.config, program, arguments, self.startup)}"

        blocks = [
            f"# XLA {source}\n{self._about_tree()}\ncd {shlex.quote(str(self.config.root))}",
            f"# The rc file comes from: configure.py {shlex.join(self._configure_arguments())}",
            step(f"Fetch. A failed download is tried {len(FETCH_PAUSES)} more times.", "--nobuild"),
            step("Build."),
        ]
        if self.request.test:
            blocks.append(self.tests().describe())
        return "\n\n".join(blocks)

    def _about_tree(self) -> str:
        if self.config.root.is_dir():
            return "# Where patches are applied, a patched copy takes this directory's place."
        return "# It is not fetched yet, so this plan lacks the flags that depend on its files."

    def tests(self, software: Mapping[str, str] = {}) -> TestJob:
        # The tests get exactly the build's flags, so that they use what was just built.
        project = msgspec.structs.replace(self.config.project, bazel=Project().bazel)
        # configure.py filters out large tests, but one that the user names must run.
        sizes = ["--test_size_filters="] if self.request.targets else []
        request = BazelTestRequest(
            self._targets(),
            flags=[*sizes, *self._flags()],
            startup=self.startup,
            software=software,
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


def _without_required_tags(flag: str) -> str:
    name, _, tags = flag.partition("=")
    if not name.endswith("_tag_filters"):
        return flag
    return f"{name}={','.join(tag for tag in tags.split(',') if tag.startswith('-'))}"


def _version_variable(setting: str) -> tuple[str, str] | None:
    match = re.fullmatch(r"HERMETIC_(CUDA|CUDNN|NVSHMEM|NCCL)_VERSION=(.*)", setting)
    return (match[1], match[2]) if match else None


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
    project = project_from(preset_for("xla", tree, Facts(settings.cuda_version)))
    remote = _with_properties(project.remote, caller.project.remote)
    project = msgspec.structs.replace(
        project, extends="xla", devices=caller.project.devices, remote=remote
    )
    settings = with_project_defaults(settings, project)
    config = Config(caller.environment, settings, project, tree, tree, program=caller.program)
    return with_python_version(config)


def _with_properties(preset: RemoteTable, own: RemoteTable) -> RemoteTable:
    """Takes the caller's worker properties, and its test properties if it has set any."""
    is_default = own.test_properties == RemoteTable().test_properties
    for_tests = (preset if is_default else own).test_properties
    return msgspec.structs.replace(preset, properties=own.properties, test_properties=for_tests)
