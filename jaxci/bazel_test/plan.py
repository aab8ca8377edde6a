"""The Bazel commands of a test run. It runs nothing: the machine and tests come in as values."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.bazel.flags import shown, take_flag, values_of
from jaxci.bazel_test.coverage import coverage_flags
from jaxci.bazel_test.placing import Local, OnWorkers, Paths
from jaxci.bazel_test.sanitizers import sanitizer_flags
from jaxci.config import values
from jaxci.config.load import Config
from jaxci.devices.platform import require_no_platform_override
from jaxci.devices.pool import Pool, fitting_at_once
from jaxci.errors import UsageError
from jaxci.host.cache import digest
from jaxci.host.machine import Machine
from jaxci.job.rerun import rerun_environment, rerun_results
from jaxci.model import MULTI, SINGLE, Accelerator, Inventory, Need, Waiver
from jaxci.standalone.lease_spec import LeaseSpec
from jaxci.workspace.flags import format_command, project_flags, with_backend
from jaxci.workspace.remote import Remote

_DEFAULT_FLAGS = ("--keep_going", "--build_tests_only", "--test_summary=none", "--show_result=0")
# jaxci reads Bazel's output, so these come after every config and every flag of the user's.
_FIXED_FLAGS = (
    "--color=no",
    "--curses=no",
    # With any remote cache, Bazel would name logs and XML by bytestream URIs.
    "--nobuild_event_json_file_path_conversion",
)
# With a bare name, each of these passes on a variable of jaxci's own environment.
_ENVIRONMENT_FLAGS = ("test_env", "action_env", "repo_env")
# libtpu learns the host's topology from these and from TPU_*. A lease sets TPU_VISIBLE_CHIPS.
_TPU_VARIABLES = re.compile(
    r"TPU_(?!VISIBLE_)\w+|(CHIPS_PER_)?HOST_BOUNDS|VBAR_CONTROL_SERVICE_URL"
)


class BazelTestRequest(NamedTuple):
    targets: Sequence[str] = ()
    phases: Sequence[str] = (SINGLE, MULTI)
    flags: Sequence[str] = ()
    wheels: bool = False
    results_dir: Path | None = None
    # For a job that runs these tests as one of its steps.
    startup: Sequence[str] = ()
    software: Mapping[str, str] = {}
    rerun: Callable[[str], str] | None = None
    sanitizer: str | None = None
    coverage: bool = False
    coverage_floor: float | None = None  # A percentage.


class BazelTestPlan:
    """Every command has the same build options, so Bazel analyses only for the first."""

    def __init__(
        self, config: Config, pool: Pool, machine: Machine, paths: Paths, request: BazelTestRequest
    ) -> None:
        self.request = request
        self.paths = paths
        self.pool = pool
        self.multi_tag = config.project.test.multi_tag
        self._config = config
        self._machine = machine
        self._allows_early_exit = config.settings.allows(Waiver.EARLY_EXIT)
        self._targets = with_backend(
            request.targets or config.project.test.targets, pool.inventory.accelerator
        )
        own = project_flags(
            config, pool.inventory.accelerator, pool.inventory, config.project.test.flags
        )
        wrapper, flags = take_flag([*own, *request.flags], "run_under")
        jobs, flags = take_flag(flags, "local_test_jobs")
        if take_flag(flags, "build_event_json_file")[0] is not None:
            raise UsageError(
                "jaxci needs --build_event_json_file for itself.",
                "Use --build_event_binary_file or --build_event_text_file.",
            )
        self._host_limit = _host_limit(config, machine, jobs)
        self.tag_filter = take_flag(flags, "test_tag_filters")[0] or ""
        self.flags = flags
        self._wrapper = wrapper
        self.xla_flags: Sequence[str] = ()
        accelerator, is_remote = pool.inventory.accelerator, bool(pool.inventory.executor)
        self.remote = Remote(config, accelerator, flags)
        passed = [each.partition("=") for each in values_of(self.remote.effective, "test_env")]
        variables = {k: v if given else config.environment.get(k, "") for k, given, v in passed}
        require_no_platform_override(variables, pool.inventory)
        self._instrumenting = _instrumenting(config, request, self.remote, accelerator)
        self.placing = (
            OnWorkers(config, self.remote, accelerator)
            if is_remote
            else Local(config, paths, self.remote)
        )
        inherited = _machine_variables(config, pool.inventory)
        inherited += sorted(pool.vendor.test_variables(config))
        self._machine_variables = [name for name in inherited if name not in variables]
        self._first_spec = pool.spec_for(Need()) if is_remote else None

    def _common(self, spec: LeaseSpec | None = None) -> list[str]:
        return [*self.options(spec), f"--build_event_json_file={self.paths.events}"]

    def options(self, spec: LeaseSpec | None = None) -> list[str]:
        """`spec` matters only for remote tests."""
        spec = spec or self._first_spec
        wrapper = " ".join(filter(None, (shlex.join(self.placing.wrapper(spec)), self._wrapper)))
        lean = ["--remote_download_outputs=minimal"] if self.pool.inventory.executor else []
        return [
            "test",
            *_DEFAULT_FLAGS,
            *self.remote.around([*lean, *self._instrumenting, *self.flags]),
            *_FIXED_FLAGS,
            *self.xla_flags,
            *(f"--test_env={name}" for name in self._machine_variables),
            f"--test_env=JAX_ENABLE_X64={self._config.settings.enable_x64:d}",
            f"--test_env=JAXCI_DEVICE_KIND={device_kind(self.pool.inventory)}",
            f"--test_env=JAXCI_ALLOW={Waiver.EARLY_EXIT if self._allows_early_exit else ''}",
            f"--run_under={wrapper}",
            *self.placing.flags(spec),
        ]

    def properties(self, spec: LeaseSpec) -> dict[str, str]:
        """What jaxci asks of a remote worker."""
        own = self.placing.properties(spec) if isinstance(self.placing, OnWorkers) else {}
        return {**self.remote.properties, **own}

    def listing(self) -> list[str]:
        return [*self._common(), "--nobuild", "--", *self._targets]

    def phase(
        self,
        name: str,
        specs: Sequence[LeaseSpec],
        labels: Sequence[str] = (),
        cached: bool = True,
    ) -> list[str]:
        """Selects by tag, or by `labels` where the tag alone would select other tests."""
        jobs = fitting_at_once(specs, self._host_limit)
        limits = [f"--local_test_jobs={jobs}"]
        if jobs > self._machine.cores:  # Bazel runs no more tests than it has jobs.
            limits.append(f"--jobs={jobs}")
        common = self._common(specs[0])
        limits = [] if self.pool.inventory.executor else limits
        if not cached:
            limits.append("--nocache_test_results")
        if labels:
            return [*common, *limits, "--", *labels]
        # A test needs only one of a filter's positive tags, so the multi phase has just its own.
        kept = [
            tag for tag in self.tag_filter.split(",") if tag[:1] == "-" or (tag and name == SINGLE)
        ]
        tags = ",".join([*kept, f"{'-' if name == SINGLE else ''}{self.multi_tag}"])
        return [*common, *limits, f"--test_tag_filters={tags}", "--", *self._targets]

    def can_select_by_tag(self, name: str) -> bool:
        return name == SINGLE or all(tag[:1] in ("", "-") for tag in self.tag_filter.split(","))

    def second_try(self, labels: Sequence[str], uncached: bool) -> list[str]:
        fresh = ["--nocache_test_results"] if uncached else []
        return [*self._common(), "--local_test_jobs=1", *fresh, "--", *labels]

    def rerun_command(self, program: str, results: Path) -> Callable[[str], str]:
        """Returns a function from a target's label to the command that runs it again."""
        if self.request.rerun:
            return self.request.rerun
        wheels = ["--wheels"] if "wheels" in self.request.software else []
        given = [v for name in _ENVIRONMENT_FLAGS for v in values_of(self.remote.effective, name)]
        inherited = [*self._machine_variables, *(name for name in given if "=" not in name)]
        settings = rerun_environment(
            self._config, inherited, ["JAXCI_OUTPUT_DIR"] if wheels else []
        )
        options = [*wheels, *(["--coverage"] if self.request.coverage else [])]
        options += [f"--sanitizer={self.request.sanitizer}"] if self.request.sanitizer else []
        start = [
            *settings,
            *shown([program, "test", *options, rerun_results(self._config, results)]),
        ]
        flags = ["--", *shown(self.request.flags)] if self.request.flags else []
        return lambda label: " ".join([*start, *shown([label]), *flags])

    def describe(self, program: str) -> str:
        """The commands as a shell script, for tests with the default needs."""
        steps = [("List the tests and their needs. This one always exits 1.", self.listing())]
        for name in self.request.phases:
            if name == MULTI and len(self.pool.group()) == 1:
                steps.append(("The multi phase is skipped: it needs more than one device.", []))
                continue
            spec = self.pool.spec_for(Need(devices=1 if name == SINGLE else None))
            title = f"The {name} phase. Tests that declare larger needs lower --local_test_jobs."
            steps.append((title, self.phase(name, [spec])))
        blocks, startup = [f"# {self.pool.inventory.describe()}"], self.request.startup
        for title, arguments in steps:
            command = (
                [format_command(self._config, program, arguments, startup)] if arguments else []
            )
            blocks.append("\n".join([f"# {title}", *command]))
        return "\n\n".join(blocks)


def _instrumenting(
    config: Config, request: BazelTestRequest, remote: Remote, accelerator: Accelerator
) -> list[str]:
    """The flags for a sanitizer and for coverage."""
    if not (request.sanitizer or request.coverage):
        return []
    option = "--sanitizer" if request.sanitizer else "--coverage"
    if remote.executor:
        raise UsageError(
            f"{option} uses files of this machine, which a remote executor does not have.",
            "Run it without the executor. A remote cache is fine.",
        )
    flags = sanitizer_flags(config, request.sanitizer, accelerator) if request.sanitizer else []
    return flags + (coverage_flags(config) if request.coverage else [])


def _machine_variables(config: Config, inventory: Inventory) -> list[str]:
    """The variables that locate the driver in a container, or set up this machine's collectives."""
    if inventory.accelerator is Accelerator.SIMULATED or inventory.executor:
        return []
    return sorted(
        name
        for name in config.environment
        if name == "LD_LIBRARY_PATH"
        or name.startswith(("NCCL_", "RCCL_", "UCX_", "FI_"))
        or (inventory.accelerator is Accelerator.TPU and _TPU_VARIABLES.fullmatch(name))
    )


def device_kind(inventory: Inventory) -> str:
    """Part of each test's cache key, so that a pass counts only on the same kind of machine."""
    cards = sorted(f"{d.model} {d.architecture} {d.memory}" for d in inventory.devices)
    software = inventory.driver + inventory.platform
    return f"{inventory.accelerator}-{len(cards)}-{digest(software, *cards)[:12]}"


def _host_limit(config: Config, machine: Machine, flag: str | None) -> int:
    if flag is not None:
        try:
            return values.count(flag)
        except ValueError as expected:
            raise UsageError(
                f"--local_test_jobs={flag} is not valid.", f"Use {expected}."
            ) from None
    settings = config.settings
    return settings.local_test_jobs or machine.room_for_tests(settings.host_memory_per_test)
