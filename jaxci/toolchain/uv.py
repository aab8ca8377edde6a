"""Runs uv, which installs and resolves Python packages."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from threading import Lock

from jaxci.config.load import Config
from jaxci.errors import JaxciError, RemoteError, UsageError
from jaxci.host.cache import Cache
from jaxci.host.fetch import without_credentials
from jaxci.host.listener import current_listener
from jaxci.text import shorten

_NETWORK = re.compile(r"error sending request|Request failed after|HTTP status server error")
_FINDING = Lock()


class Unreachable(RemoteError):
    """The package index could not be reached, so the packages are not at fault."""


def uv_program() -> str:
    from uv import find_uv_bin

    with _FINDING:  # It reads sysconfig, which Python 3.11 fills without a lock.
        return find_uv_bin()


def uv_environment(config: Config) -> dict[str, str]:
    cache = Cache(config.settings.cache_dir).directory("uv")
    environment = {"UV_SYSTEM_CERTS": "1", **config.environment, "UV_CACHE_DIR": str(cache)}
    environment["UV_PYTHON_DOWNLOADS"] = "never"
    environment.pop("PYTHONPATH", None)
    if index := environment.get("PIP_INDEX_URL"):
        environment.setdefault("UV_DEFAULT_INDEX", index)
    return environment


def run_uv(config: Config, arguments: Sequence[str | Path], purpose: str, stdin: str = "") -> str:
    """Runs uv and returns its stdout. Its stderr goes to the listener."""
    result = subprocess.run(
        [uv_program(), *arguments],
        env=uv_environment(config),
        cwd=config.root,
        input=stdin,
        capture_output=True,
        errors="replace",
        check=False,
    )
    if result.stderr:
        current_listener().output(result.stderr.removesuffix("\n"))
    if result.returncode:
        raise uv_failure(f"uv could not {purpose}: {_last_words(result.stderr)}", result.stderr)
    return result.stdout


def uv_failure(problem: str, stderr: str) -> JaxciError:
    advice = "Check the network and the versions asked for. PIP_INDEX_URL names a mirror."
    if _NETWORK.search(stderr):
        return Unreachable(problem, advice)
    return (UsageError if "No solution found" in stderr else RemoteError)(problem, advice)


def _last_words(stderr: str) -> str:
    return shorten(without_credentials(" ".join(stderr[-2000:].split())), 600)
