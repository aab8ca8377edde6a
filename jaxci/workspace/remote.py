"""The caches and the remote executor that a Bazel command uses."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxci.bazel.disk_cache import trim_if_due
from jaxci.bazel.endpoint import Endpoint, Tls
from jaxci.bazel.flags import values_of
from jaxci.bazel.rc import RcFiles
from jaxci.config import values
from jaxci.config.load import Config
from jaxci.errors import RemoteError, UsageError
from jaxci.host.cache import Cache
from jaxci.model import Accelerator
from jaxci.toolchain.bazel import Bazel
from jaxci.workspace.flags import fill

_DISK = "bazel-disk"
_KEPT_OUTPUTS = r".*/testlogs/.*/(test|attempt_[0-9]+)\.(log|xml)"


def tls_of(config: Config) -> Tls:
    settings = config.settings
    tls = Tls(settings.tls_certificate, settings.tls_client_certificate, settings.tls_client_key)
    if missing := [path for path in tls if path and not path.is_file()]:
        raise UsageError(
            f"There is no file {missing[0]}.", "Correct the JAXCI_REMOTE_TLS_ variable."
        )
    return tls


def helper_of(config: Config) -> str | None:
    if not (name := config.settings.credential_helper):
        return None
    found = shutil.which(
        name.replace("%workspace%", str(config.root)), path=config.environment.get("PATH")
    )
    if not found:
        raise UsageError(f"The credential helper {name} is not a program.", "Correct or unset it.")
    return os.path.abspath(found)


class Remote:
    """Turns the settings for caches, the executor and their credentials into Bazel's flags."""

    def __init__(
        self, config: Config, accelerator: Accelerator | None, flags: Sequence[str]
    ) -> None:
        """`flags` are the command's other flags. Nothing is contacted before `connect`."""
        self._config, settings, table = config, config.settings, config.project.remote
        self.notices: list[str] = []
        self._rbe_flags: list[str] = []
        if settings.remote_execution:
            kind = accelerator or Accelerator.SIMULATED
            self._rbe_flags = fill(config, [*table.flags, *table.accelerator_flags.get(kind, ())])
        rc = RcFiles(config.root, config.environment)
        self._covered = {
            f"--config={name}"
            for name in values_of(rc.effective("test", self._rbe_flags), "config")
        }
        self.effective = rc.effective("test", [*self._rbe_flags, *flags])
        self.cache = Endpoint.of(settings.remote_cache) if settings.remote_cache else None
        self.executor = self._executor()
        self.properties: Mapping[str, str] = table.properties if self.executor else {}
        self.queue_timeout = settings.remote_queue_timeout if self.executor else None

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
        try:
            return Endpoint.of(values.endpoint("grpc", "grpcs")(address))
        except ValueError as expected:
            problem = f"Bazel's --remote_executor is not {expected}."
            raise UsageError(problem, "Correct it, or set JAXCI_REMOTE_EXECUTOR.") from None

    @property
    def is_used(self) -> bool:
        return bool(self.cache or self.executor)

    def connect(self, bazel: Bazel) -> None:
        """Probes the endpoints. A cache that is down is left out, and an executor raises."""
        if size := self._disk_cache_size():
            trim_if_due(Cache(self._config.settings.cache_dir).directory(_DISK), size)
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
        for role, endpoint in self._endpoints().items():
            if headers := self._headers(endpoint):
                # In memory alone: Bazel's events and logs quote its flags and its environment.
                fd = os.memfd_create("headers")
                os.set_inheritable(fd, True)  # This process may become Bazel.
                os.write(fd, json.dumps({"headers": headers}).encode())
                bazel.environment[f"JAXCI_HEADERS_{role}"] = f"/proc/{os.getpid()}/fd/{fd}"

    def around(self, flags: Sequence[str]) -> list[str]:
        """Adds the cache and executor flags: defaults before `flags`, and fixed ones after them."""
        others = [flag for flag in flags if flag not in self._covered or not self._rbe_flags]
        # A fallback would run an action here whatever its properties ask for.
        fixed = ["--noremote_local_fallback"] if self.executor else []
        return [*self._rbe_flags, *self._disk_flags(), *self._endpoint_flags(), *others, *fixed]

    def _disk_cache_size(self) -> int:
        has_own = any(flag.startswith("--disk_cache") for flag in self.effective)
        return 0 if has_own else self._config.settings.disk_cache_size

    def _disk_flags(self) -> list[str]:
        if not self._disk_cache_size():
            return []
        flags = [f"--disk_cache={self._config.settings.cache_dir / _DISK}"]
        if not self.is_used and not self._has_remote_flags():
            # An output that stayed in the cache would be lost when that is trimmed.
            flags.append("--remote_download_outputs=all")
        return flags

    def _has_remote_flags(self) -> bool:
        """Whether the rc files or the command line set up a remote service by themselves."""
        return any(flag.startswith("--remote_") for flag in self.effective)

    def _endpoint_flags(self) -> list[str]:
        if not self.is_used:
            return [f"--remote_download_regex={_KEPT_OUTPUTS}"] if self._has_remote_flags() else []
        settings, tls = self._config.settings, tls_of(self._config)
        named = {
            "remote_cache": self.cache and self.cache.url,
            "remote_executor": self.executor and self.executor.url,
            "remote_instance_name": settings.remote_instance,
            "tls_certificate": tls.authority,
            "tls_client_certificate": tls.certificate,
            "tls_client_key": tls.key,
        }
        return [
            *self._no_google_service_flags(),
            *(f"--{name}={value}" for name, value in named.items() if value),
            *(
                f"--remote_default_exec_properties={key}={value}"
                for key, value in self.properties.items()
            ),
            *self._credential_flags(),
            f"--{'' if settings.write_to_remote_cache else 'no'}remote_upload_local_results",
            # With no executor, this only lets a build go on if its cache fails.
            *([] if self.executor else ["--remote_local_fallback"]),
            f"--remote_download_regex={_KEPT_OUTPUTS}",
            "--progress_report_interval=5",
        ]

    def _no_google_service_flags(self) -> list[str]:
        """Stops JAX's and XLA's RBE configs from reporting the build to Google's service."""
        if not (
            self._rbe_flags
            and self._config.project.extends
            and self._config.settings.remote_executor
        ):
            return []
        return [
            "--bes_backend=",
            "--bes_results_url=",
            "--remote_instance_name=",
            "--nogoogle_default_credentials",
        ]

    def _endpoints(self) -> dict[str, Endpoint]:
        both = {"CACHE": self.cache, "EXECUTOR": self.executor}
        return {role: end for role, end in both.items() if end and end.scheme != "unix"}

    def _headers(self, endpoint: Endpoint) -> Mapping[str, list[str]]:
        headers = {"Authorization": [endpoint.authorization]} if endpoint.authorization else {}
        if header := self._config.settings.remote_header:
            headers[header[0]] = [header[1]]
        return headers

    def _credential_flags(self) -> list[str]:
        """Names a credential helper for each host: a global one would run for every download."""
        endpoints, named = self._endpoints(), helper_of(self._config)
        if len({(e.host, e.authorization) for e in endpoints.values()}) > len(
            {e.host for e in endpoints.values()}
        ):
            raise UsageError(
                "The remote cache and the executor are on one host, with different logins.",
                "Give both URLs the same user and password.",
            )
        helpers = {end.host: named for end in endpoints.values() if named}
        for role, end in endpoints.items():
            if self._headers(end):
                if named:
                    raise UsageError(
                        "JAXCI_REMOTE_CREDENTIAL_HELPER is set, and so is a header or a password.",
                        "Give only one kind of credentials.",
                    )
                helpers[end.host] = str(self._own_helper(role))
        flags = [f"--credential_helper={host}={helper}" for host, helper in helpers.items()]
        return [*flags, "--credential_helper_cache_duration=1m"] if flags else []

    def _own_helper(self, role: str) -> Path:
        script = f'#!/bin/sh\nexec cat "$JAXCI_HEADERS_{role}"\n'

        def write(directory: Path) -> None:
            (directory / "helper").write_text(script)
            (directory / "helper").chmod(0o755)

        return Cache(self._config.settings.cache_dir).entry("helper", script, write) / "helper"
