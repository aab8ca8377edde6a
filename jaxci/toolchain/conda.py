"""Solves and installs conda packages. Importing this is slow, so callers do it late."""

import asyncio
import re
import sys
import time
import traceback
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any, TypeVar

import rattler
from rattler.exceptions import SolverError

from jaxci.errors import RemoteError, UsageError
from jaxci.host.cache import Cache
from jaxci.host.listener import notify
from jaxci.text import plural, shorten
from jaxci.toolchain.lockfiles import NEUTRAL_PREFIX, Package, host_platform

_T = TypeVar("_T")
# The oldest Linux that the tools must run on.
_SYSTEM = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}


class CondaChannel:
    def __init__(self, name: str, cache: Cache) -> None:
        self._name = name
        self._cache = cache

    def solve(self, specs: Sequence[str], preferred: Sequence[Package] = ()) -> list[Package]:
        """Takes the newest packages, except that a preferred one stays wherever it fits."""
        system = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in _SYSTEM.items()
        ]
        # The solver needs their dependencies, which only the channel's index has.
        listed = self._listed([package.identity()[0] for package in preferred])
        solving = rattler.solve(
            [self._name],
            specs,
            self._gateway(),
            self._platforms(),
            locked_packages=[record for record in listed if _package(record) in preferred],
            virtual_packages=system,
        )
        return sorted(map(_package, self._wait(solving)))

    def versions(self, name: str) -> list[str]:
        return [str(version) for version in sorted({r.version for r in self._listed([name])})]

    def _listed(self, names: Sequence[str]) -> list[rattler.RepoDataRecord]:
        query = self._gateway().query([self._name], self._platforms(), names, recursive=False)
        return [record for records in self._wait(query) for record in records]

    def install(self, what: str, packages: Sequence[Package], prefix: Path) -> None:
        notify(f"installing {what} ({plural(len(packages), 'conda package')})")
        self._wait(
            rattler.install(
                [self._record(package) for package in packages],
                prefix,
                cache_dir=self._cache.directory("conda/packages"),
                execute_link_scripts=False,
                alternative_target_prefix=NEUTRAL_PREFIX,
            )
        )

    def _record(self, package: Package) -> rattler.RepoDataRecord:
        name, version, build = package.identity()
        sha256 = bytes.fromhex(package.sha256)
        record = rattler.PackageRecord(
            name, version, rattler.BuildString(build), 0, package.subdir, sha256=sha256
        )
        base = rattler.Channel(self._name).base_url
        url = f"{base}{package.subdir}/{package.file_name}"
        return rattler.RepoDataRecord(record, package.file_name, url, base)

    def _gateway(self) -> rattler.Gateway:
        return rattler.Gateway(cache_dir=self._cache.directory("conda/index"))

    def _platforms(self) -> list[rattler.Subdir]:
        return [rattler.Subdir(host_platform()), rattler.Subdir("noarch")]

    def _wait(self, work: Coroutine[Any, Any, _T]) -> _T:
        try:
            return asyncio.run(work)
        except SolverError as error:
            raise UsageError(
                f"These conda packages cannot be installed together:\n{_clean(error)}",
                "Choose other versions.",
            ) from None
        except Exception as error:  # rattler's errors share no base class.
            raise RemoteError(
                f"Cannot get packages from the conda channel: {_clean(error)}",
                "Check the network, the free space in the cache and JAXCI_CONDA_CHANNEL.",
            ) from None
        finally:
            # rattler's thread can still be in the call that handed over its result, and Python
            # crashes if it exits then: https://github.com/PyO3/pyo3-async-runtimes/issues/40
            while _a_thread_is_waking_an_event_loop():
                time.sleep(0.001)


def _package(record: rattler.RepoDataRecord) -> Package:
    return Package(record.subdir, record.file_name, (record.sha256 or b"").hex())


def _a_thread_is_waking_an_event_loop() -> bool:
    return any(
        frame.f_code is asyncio.BaseEventLoop.call_soon_threadsafe.__code__
        for innermost in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(innermost)
    )


def _clean(error: Exception) -> str:
    # A mirror's URL can hold a password or a token.
    return shorten(re.sub(r"(?<=://)[^/\s]*@|/t/[^/\s]+", "", str(error).strip()), 1500)
