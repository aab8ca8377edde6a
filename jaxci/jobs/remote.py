"""The caches and the remote executor that a Bazel command uses."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxci.bazel.disk_cache import trim_now_and_then
from jaxci.bazel.endpoint import Endpoint, Tls
from jaxci.bazel.rc import RcFiles, values_of
from jaxci.config.load import Config
from jaxci.errors import RemoteError, UsageError
from jaxci.host.cache import Cache
from jaxci.jobs.workspace import fill
from jaxci.model import Accelerator
from jaxci.toolchain.bazel import Bazel

_HELPER = '#!/bin/sh\nexec cat "$JAXCI_HEADERS_FILE"\n'
_KEPT_OUTPUTS = r".*/testlogs/.*/(test|attempt_[0-9]+)\.(log|xml)"


def tls_of(config: Config) -> Tls:
    settings = config.settings
    tls = Tls(settings.tls_certificate, settings.tls_client_certificate, settings.tls_client_key)
    if missing := [path for path in tls if path and not path.is_file()]:
        raise UsageError(
            f"There is no file {missing[0]}.", "Correct the JAXCI_REMOTE_TLS_ variable."
        )
    return tls


class Remote:
    def __init__(
        self, config: Config, accelerator: Accelerator | None, flags: Sequence[str]
    ) -> None:
        """`flags` are the command's others. Nothing is contacted before `connect`."""
        self._config, settings, table = config, config.settings, config.project.remote
        self.notices: list[str] = []
        self._own: list[str] = []
        if settings.remote_execution:
            kind = accelerator or Accelerator.SIMULATED
            self._own = fill(config, [*table.flags, *getattr(table, f"{kind}_flags", ())])
        rc = RcFiles(config.root, config.environment)
        self._covered = {
            f"--config={name}" for name in values_of(rc.effective("test", self._own), "config")
        }
        self.effective = rc.effective("test", [*self._own, *flags])
        self.cache = Endpoint.of(settings.remote_cache) if settings.remote_cache else None
        self.executor = self._executor()

    def _executor(self) -> Endpoint | None:
        settings = self._config.settings
        if not settings.remote_execution:
            if settings.remote_tests:
                raise UsageError(
                    "JAXCI_REMOTE_TESTS needs remote execution.",
                    "Set JAXCI_BUILD_ARTIFACT_WITH_RBE=1.",
                )
            if settings.remote_executor:
                self.notices.append(
                    "JAXCI_REMOTE_EXECUTOR is unused without JAXCI_BUILD_ARTIFACT_WITH_RBE=1."
                )
            return None
        if not (
            address := settings.remote_executor
            or "".join(values_of(self.effective, "remote_executor")[-1:])
        ):
            raise UsageError(
                "JAXCI_BUILD_ARTIFACT_WITH_RBE is on, and no remote executor is named.",
                "Set JAXCI_REMOTE_EXECUTOR, such as grpcs://host:443.",
            )
        return Endpoint.of(address)

    @property
    def is_used(self) -> bool:
        return bool(self.cache or self.executor)

    def connect(self, bazel: Bazel) -> None:
        """Goes on without a cache that is down, and raises if the executor is."""
        if size := self._disk_cache_size():
            trim_now_and_then(self._disk_cache(), size)
        if self.executor and (fault := self.executor.fault(tls_of(self._config))):
            raise RemoteError(
                f"The remote executor {self.executor.url} is down: {fault}.",
                "Check JAXCI_REMOTE_EXECUTOR, or build here with JAXCI_BUILD_ARTIFACT_WITH_RBE=0.",
            )
        if self.cache and (fault := self.cache.fault(tls_of(self._config))):
            self.notices.append(
                f"The remote cache {self.cache.url} is down ({fault}), so it is not used."
            )
            self.cache = None
        if headers := self._headers():
            # In memory alone: Bazel's events and logs quote its flags and its environment.
            fd = os.memfd_create("headers")
            os.set_inheritable(fd, True)  # This process may become Bazel.
            os.write(fd, json.dumps({"headers": headers}).encode())
            bazel.environment["JAXCI_HEADERS_FILE"] = f"/proc/{os.getpid()}/fd/{fd}"

    def around(self, flags: Sequence[str]) -> list[str]:
        """`flags` between those that they may override and those that they may not."""
        others = [flag for flag in flags if flag not in self._covered or not self._own]
        # A fallback would run an action here whatever its properties ask for.
        fixed = ["--noremote_local_fallback"] if self.executor else []
        return [*self._own, *self._disk_flags(), *self._endpoint_flags(), *others, *fixed]

    def _disk_cache(self) -> Path:
        return Cache(self._config.settings.cache_dir).directory("bazel-disk")

    def _disk_cache_size(self) -> int:
        has_own = any(flag.startswith("--disk_cache") for flag in self.effective)
        return 0 if has_own else self._config.settings.disk_cache_size

    def _disk_flags(self) -> list[str]:
        if not self._disk_cache_size():
            return []
        is_alone = not self.is_used and not any(f.startswith("--remote_") for f in self.effective)
        # An output that stayed in the cache would be lost when that is trimmed.
        return [
            f"--disk_cache={self._disk_cache()}",
            *(["--remote_download_outputs=all"] * is_alone),
        ]

    def _endpoint_flags(self) -> list[str]:
        if not self.is_used:
            return []
        settings, tls = self._config.settings, tls_of(self._config)
        named = {
            "remote_cache": self.cache and self.cache.url,
            "remote_executor": self.executor and self.executor.url,
            "remote_instance_name": settings.remote_instance,
            "tls_certificate": tls.authority,
            "tls_client_certificate": tls.certificate,
            "tls_client_key": tls.key,
        }
        properties = self._config.project.remote.properties if self.executor else {}
        return [
            *self._without_the_configs_service(),
            *(f"--{name}={value}" for name, value in named.items() if value),
            *(
                f"--remote_default_exec_properties={key}={value}"
                for key, value in properties.items()
            ),
            *self._credential_flags(),
            f"--{'' if settings.write_to_remote_cache else 'no'}remote_upload_local_results",
            # With no executor, this only lets a build outlive its cache.
            *([] if self.executor else ["--remote_local_fallback"]),
            f"--remote_download_regex={_KEPT_OUTPUTS}",
            "--nobuild_event_json_file_path_conversion",
            "--progress_report_interval=5",
        ]

    def _without_the_configs_service(self) -> list[str]:
        """JAX's and XLA's configs are for Google's service, and would report the build to it."""
        if not (
            self._own and self._config.project.extends and self._config.settings.remote_executor
        ):
            return []
        return [
            "--bes_backend=",
            "--bes_results_url=",
            "--remote_instance_name=",
            "--nogoogle_default_credentials",
        ]

    def _endpoints(self) -> list[Endpoint]:
        return [endpoint for endpoint in (self.cache, self.executor) if endpoint]

    def _headers(self) -> Mapping[str, list[str]]:
        logins = [e.authorization for e in self._endpoints() if e.authorization]
        headers = {"Authorization": logins[:1]} if logins else {}
        if self.is_used and (header := self._config.settings.remote_header):
            headers[header[0]] = [header[1]]
        return headers

    def _credential_flags(self) -> list[str]:
        helper = self._config.settings.credential_helper
        if self._headers():
            if helper:
                raise UsageError(
                    "JAXCI_REMOTE_CREDENTIAL_HELPER comes with other credentials.", "Keep one."
                )
            helper = str(
                Cache(self._config.settings.cache_dir).entry("helper", _HELPER, _write_helper)
                / "helper"
            )
        # By host, since a helper without one would be asked for every download too.
        hosts = dict.fromkeys(e.host for e in self._endpoints() if helper and e.scheme != "unix")
        flags = [f"--credential_helper={host}={helper}" for host in hosts]
        return [*flags, "--credential_helper_cache_duration=1m"] if flags else []


def _write_helper(directory: Path) -> None:
    (directory / "helper").write_text(_HELPER)
    (directory / "helper").chmod(0o755)
