"""The Bazel flags and --run_under wrapper for tests that run locally or on remote workers."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.bazel.flags import values_of
from jaxci.config.load import Config
from jaxci.devices.vendors import vendors_of
from jaxci.errors import UsageError
from jaxci.host.cache import Cache
from jaxci.host.files import write_atomically
from jaxci.model import Accelerator, Device, Inventory
from jaxci.standalone.launcher import EARLY_EXIT
from jaxci.standalone.lease_spec import LeaseSpec
from jaxci.workspace.remote import Remote
from jaxci.workspace.sandbox import mount_flags

LAUNCH = "jaxci-launch"
# The same text on every machine, since it is part of each test's key in a shared cache.
_FIND_LAUNCHER = (
    f'd=$PWD; while [ -n "$d" ] && [ ! -x "$d/{LAUNCH}" ]; do d=${{d%/*}}; done; '
    f'exec "$d/{LAUNCH}" "$@"'
)
_DEFAULT_REMOTE_COUNT = 4
_ON_WORKER = (
    "n={count}; ids=$({list} | head -n $n | paste -sd,); {select}"
    'if [ "$(echo "$ids" | tr , "\\n" | grep -c .)" != $n ]; then '
    'echo "jaxci: lease refused: the worker lacks $n {kind} devices"; exit 36; fi; '
    'on=${{JAX_PLATFORMS%%,*}}; [ "$JAXCI_REQUIRE_PLATFORM" != 0 ] || on=any; '
    'echo "jaxci: lease granted: devices=$ids waited=0.0 on=$on"; '
    'export JAXCI_LEASED_DEVICES="$ids"; "$@" || exit; '
    '[ ! -e "$TEST_PREMATURE_EXIT_FILE" ] || [ -n "$JAXCI_ALLOW" ] || '
    "{{ printf '\\njaxci: lease failed: %s\\n' {early_exit}; exit 1; }}"
)
_LOCAL_ONLY_TAGS = ("exclusive", "local", "no-remote", "no-remote-exec")


class Paths(NamedTuple):
    launcher: Sequence[str]
    readable: Sequence[Path]
    writable: Sequence[Path]
    events: Path


class Local:
    """Tests run on this machine, each under a lease that the launcher takes."""

    def __init__(self, config: Config, paths: Paths, remote: Remote) -> None:
        self._paths = paths
        self._strategy = config.project.remote.local_test_strategy if remote.executor else ""
        self.shares_results = remote.is_used
        self._output_base: list[Path] = []

    def share_launcher(self, output_base: Path) -> None:
        """Puts a launcher script in the output base, where tests find it by searching upwards."""
        script = output_base / LAUNCH
        write_atomically(script, f'#!/bin/sh\nexec {shlex.join(self._paths.launcher)} "$@"\n')
        script.chmod(0o755)
        self._output_base = [script]

    def wrapper(self, spec: LeaseSpec | None) -> Sequence[str]:
        return (
            ["/bin/sh", "-c", _FIND_LAUNCHER, "sh"] if self.shares_results else self._paths.launcher
        )

    def flags(self, spec: LeaseSpec | None) -> list[str]:
        paths = self._paths
        return [
            *mount_flags([*paths.readable, *self._output_base, *paths.writable]),
            *(f"--sandbox_writable_path={path}" for path in paths.writable),
            *([f"--strategy=TestRunner={self._strategy}"] if self._strategy else []),
        ]

    def obstacle(self, tags: Sequence[str]) -> str | None:
        return None


class OnWorkers:
    """Tests run on remote workers, which have their own devices and take no leases."""

    def __init__(self, config: Config, remote: Remote, accelerator: Accelerator) -> None:
        self._config, self._vendor = config, vendors_of(config)[accelerator]
        platforms = [
            *values_of(remote.effective, "host_platform"),
            *values_of(remote.effective, "extra_execution_platforms"),
        ]
        self._parent = (
            platforms[-1].partition(",")[0] if platforms else "@bazel_tools//tools:host_platform"
        )

    def properties(self, spec: LeaseSpec) -> dict[str, str]:
        table = self._config.project.remote
        memory = spec.need.partition("x")[2].replace(
            "default", f"{self._config.settings.gpu_memory_per_test}MiB"
        )
        fills = {
            "{devices}": str(spec.count),
            "{memory}": memory,
            "{accelerator}": self._vendor.accelerator,
        }
        properties = dict(table.test_properties)
        for placeholder, value in fills.items():
            properties = {key: text.replace(placeholder, value) for key, text in properties.items()}
        return properties

    def wrapper(self, spec: LeaseSpec | None) -> Sequence[str]:
        """Checks that the worker has the devices, since a service may ignore exec properties."""
        vendor, count = self._vendor, spec.count if spec else 1
        script = _ON_WORKER.format(
            count=count,
            list=vendor.remote_list_command,
            select=vendor.remote_select_command,
            kind=vendor.accelerator,
            early_exit=shlex.quote(EARLY_EXIT),
        )
        visibility = vendor.visibility(count)
        variables = visibility.apply({}, [""] * count, [], alone=False)
        kept = [f"{k}={v}" for k, v in variables.items() if k.startswith(("XLA_", "JAXCI_ACC"))]
        required = " ".join(f"{k}={v}" for k, v in visibility.platform_variables().items())
        platform = (
            f'[ "$JAXCI_REQUIRE_PLATFORM" = 0 ] || [ -n "$JAX_PLATFORMS" ] || export {required}; '
        )
        return ["/usr/bin/env", *kept, "/bin/sh", "-c", platform + script, "sh"]

    def flags(self, spec: LeaseSpec | None) -> list[str]:
        """A platform's `test.` properties reach the tests alone, so no compiler waits for a GPU."""
        own = {
            f"test.{key}": value for key, value in (self.properties(spec) if spec else {}).items()
        }
        properties = {**self._config.project.remote.properties, **own}
        parents = [self._parent]
        build = f'platform(name = "worker", parents = {parents}, exec_properties = {properties})\n'

        def write(directory: Path) -> None:
            (directory / "WORKSPACE").touch()
            (directory / "BUILD").write_text(build)

        repository = Cache(self._config.settings.cache_dir).entry("platform", build, write)
        return [
            f"--override_repository=jaxci_remote={repository}",
            "--extra_execution_platforms=@@jaxci_remote//:worker",
            "--strategy=TestRunner=remote",
            *self._vendor.remote_test_flags,
        ]

    def obstacle(self, tags: Sequence[str]) -> str | None:
        local_only = [tag for tag in tags if tag in _LOCAL_ONLY_TAGS]
        return f"its tag {local_only[0]} keeps it off the remote workers" if local_only else None


def remote_inventory(config: Config, remote: Remote) -> Inventory:
    """Placeholders for the workers' devices, which cannot be discovered from this machine."""
    allowed = Accelerator.SIMULATED if config.project.devices.allow_simulated else None
    if not (accelerator := config.settings.accelerator or allowed):
        raise UsageError(
            "Remote tests need to be told the workers' accelerator.", "Set JAXCI_ACCELERATOR."
        )
    count = config.settings.accelerator_count or _DEFAULT_REMOTE_COUNT
    devices = tuple(Device(f"remote-{n}", str(n), "device", shareable=False) for n in range(count))
    executor = remote.executor.url if remote.executor else ""
    platform = vendors_of(config)[accelerator].required_platform
    return Inventory(accelerator, devices, executor=executor, platform=platform)
