"""`jaxci doctor`: what is wrong with this machine, and how to fix it. It installs nothing."""

import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from enum import StrEnum
from pathlib import Path

from msgspec import Struct

from jaxci.bazel.endpoint import Endpoint
from jaxci.config.load import Config
from jaxci.config.project import is_workspace
from jaxci.devices import lockdir
from jaxci.devices.health import probe
from jaxci.devices.pool import Pool, open_pool
from jaxci.errors import JaxciError
from jaxci.host import git
from jaxci.host.machine import measure, shared_memory
from jaxci.model import Accelerator, Device, Need, format_size
from jaxci.text import plural
from jaxci.toolchain import lockfiles
from jaxci.toolchain.bazel import existing_bazel
from jaxci.toolchain.bazel_version import wanted_version
from jaxci.toolchain.python import choose_version
from jaxci.workspace.remote import Remote, helper_of, tls_of

_ENOUGH_DISK_GIB = 10
_ENOUGH_SHARED_MIB = 1024  # What NCCL's documentation asks of a container.


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    ERROR = "error"


class Finding(Struct, frozen=True):
    topic: str
    level: Level
    text: str
    advice: str = ""


def examine(config: Config) -> list[Finding]:
    checks: dict[str, Callable[[Config], Iterator[Finding]]] = {
        "settings": _settings,
        "host": _host,
        "cache": _cache,
        "bazel": _bazel,
        "remote": _remote,
        "python": _python,
        "devices": _devices,
        "leases": _leases,
    }
    findings: list[Finding] = []
    for topic, check in checks.items():
        try:
            findings.extend(check(config))
        except JaxciError as error:
            findings.append(Finding(topic, Level.ERROR, error.problem, error.advice))
        except OSError as error:
            findings.append(Finding(topic, Level.ERROR, str(error), "Check its permissions."))
    return findings


def _settings(config: Config) -> Iterator[Finding]:
    if is_workspace(config.root):
        preset = f", with the {name} preset" if (name := config.project.extends) else ""
        yield Finding("settings", Level.OK, f"the workspace is {config.root}{preset}")
    else:
        advice = "`jaxci suite` needs none. For `jaxci test`, go to one or set JAXCI_JAX_GIT_DIR."
        text = f"{config.root} is not a Bazel workspace"
        yield Finding("settings", Level.WARNING, text, advice)


def _host(config: Config) -> Iterator[Finding]:
    machine = measure()
    text = f"{plural(machine.cores, 'core')}, {machine.memory >> 10} GiB of RAM"
    yield Finding("host", Level.OK, text)
    library, _, version = (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")
    if library != "glibc" or [int(part) for part in version.split(".")[:2]] < [2, 28]:
        advice = "Use a distribution with glibc 2.28 or later."
        yield Finding("host", Level.ERROR, "the C library is too old for the toolchain", advice)
    if not shutil.which("git", path=config.environment.get("PATH")):
        yield Finding("host", Level.WARNING, "git is missing", "Install it to record commits.")
    elif fault := git.fault(config.root, config.environment):
        advice = "Until that is corrected, results name no commit."
        yield Finding("host", Level.WARNING, f"git cannot read {config.root}: {fault}", advice)
    if (size := shared_memory()) is not None and size < _ENOUGH_SHARED_MIB:
        state = f"has only {format_size(size)}" if size else "cannot be written"
        advice = (
            "Give Docker --shm-size=1g or more. On Kubernetes, mount an emptyDir with "
            "`medium: Memory` there."
        )
        text = f"/dev/shm {state}, so collectives between GPUs can fail"
        yield Finding("host", Level.WARNING, text, advice)


def _cache(config: Config) -> Iterator[Finding]:
    path = config.settings.cache_dir
    nearest = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
    advice = "Set JAXCI_CACHE_DIR to another directory."
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        yield Finding("cache", Level.ERROR, f"{path} cannot be written", advice)
    elif os.statvfs(nearest).f_flag & os.ST_NOEXEC:
        yield Finding("cache", Level.ERROR, f"{path} is mounted noexec", advice)
    elif (free := shutil.disk_usage(nearest).free >> 30) < _ENOUGH_DISK_GIB:
        yield Finding("cache", Level.WARNING, f"{path} has only {free} GiB free", advice)
    else:
        yield Finding("cache", Level.OK, f"{path}, {free} GiB free")


def _bazel(config: Config) -> Iterator[Finding]:
    wanted = wanted_version(config)
    program = existing_bazel(config, wanted)
    version = f"{wanted.version} (from {wanted.source})" if wanted.version else "any version"
    yield Finding("bazel", Level.OK, f"{version}: {program or 'from conda-forge, when needed'}")


def _remote(config: Config) -> Iterator[Finding]:
    remote, named = Remote(config, config.settings.accelerator, []), config.settings.remote_executor
    executor = remote.executor or (Endpoint.of(named) if named else None)
    helper_of(config)
    for notice in remote.notices:
        yield Finding("remote", Level.WARNING, notice)
    for role, endpoint in (("cache", remote.cache), ("executor", executor)):
        if endpoint and (fault := endpoint.fault(tls_of(config))):
            level = Level.ERROR if role == "executor" and remote.executor else Level.WARNING
            advice = "Check its URL, the network and the JAXCI_REMOTE_TLS_ variables."
            yield Finding("remote", level, f"the {role} {endpoint.url} is down: {fault}", advice)
        elif endpoint:
            yield Finding(
                "remote", Level.OK, f"the {role} {endpoint.url} answers; credentials are not tried"
            )


def _python(config: Config) -> Iterator[Finding]:
    if config.project.toolchain.python_versions:
        version = choose_version(config)
        lockfiles.read_packages(lockfiles.conda_lock(config, f"python-{version}"))
        pins = lockfiles.pinned_versions(lockfiles.requirements_lock(config, version, None))
        yield Finding("python", Level.OK, f"hermetic {version}, {plural(len(pins), 'package')}")


def _devices(config: Config) -> Iterator[Finding]:
    pool = open_pool(config, lockdir.open_ledger(config.settings.lock_dir))
    inventory = pool.inventory
    if inventory.accelerator is Accelerator.SIMULATED:
        advice = "For a real one, install its driver and leave JAXCI_ACCELERATOR unset."
        yield Finding("devices", Level.WARNING, inventory.describe(), advice)
    else:
        yield Finding("devices", Level.OK, inventory.describe())
    for notice in inventory.notices:
        yield Finding("devices", Level.WARNING, notice)
    for text in inventory.lost:
        yield Finding("devices", Level.ERROR, text, "Reset it or reboot, and until then hide it.")
    for device in inventory.devices:
        yield _device(config, pool, device)
    for text, advice in pool.vendor.incompatibilities(config, inventory):
        yield Finding("devices", Level.ERROR, text, advice)
    pool.spec_for(Need())  # Raises if no device has room for a test.


def _device(config: Config, pool: Pool, device: Device) -> Finding:
    if fault := probe(config, pool.inventory.accelerator, device):
        advice = "Reset it or reboot, and until then hide it."
        return Finding("devices", Level.ERROR, f"{device.id} fails its probe: {fault}", advice)
    text = f"{device.id}: {device.model}, {format_size(pool.capacity(device))} to lease"
    if device.memory is None:
        text += " (assumed)"
    if device.used_by_others:
        text += f", {format_size(device.used_by_others)} held by other processes"
    return Finding("devices", Level.OK, text)


def _leases(config: Config) -> Iterator[Finding]:
    lock_dir = config.settings.lock_dir
    entries = lockdir.entries(lockdir.open_ledger(lock_dir))
    held = sum(bool(entry.shares) for entry in entries)
    yield Finding("leases", Level.OK, f"{held} held, {len(entries) - held} waiting in {lock_dir}")
    if not _is_public(lockdir.ledger_path(lock_dir)):
        advice = "Choose a JAXCI_LOCK_DIR that all of them can reach and write."
        yield Finding("leases", Level.WARNING, "other users cannot take leases", advice)
    for entry in entries:
        yield Finding("leases", Level.OK, _describe(entry))


def _is_public(path: Path) -> bool:
    reachable = all(folder.stat().st_mode & stat.S_IXOTH for folder in path.parents)
    return reachable and path.stat().st_mode & stat.S_IRWXO == stat.S_IRWXO


def _describe(entry: lockdir.LedgerEntry) -> str:
    shares = [
        f"{share.id} ({'exclusive' if share.slots == 1 else format_size(share.memory)})"
        for share in entry.shares
    ]
    state = (
        f"holds {', '.join(shares)}"
        if shares
        else f"waits for {plural(entry.count_wanted, 'device')}"
    )
    return f"{entry.owner} {state}; asked {max(0, time.time() - entry.arrived):.0f} s ago"
