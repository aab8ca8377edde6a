"""Running uv, which installs and resolves Python packages."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxci.config.load import Config
from jaxci.errors import RemoteError
from jaxci.host.cache import Cache


def run_uv(config: Config, arguments: Sequence[str | Path], purpose: str, stdin: str = "") -> str:
    """Returns uv's output. Its progress and errors go to stderr."""
    from uv import find_uv_bin

    cache = Cache(config.settings.cache_dir).directory("uv")
    environment = {"UV_SYSTEM_CERTS": "1", **config.environment, "UV_CACHE_DIR": str(cache)}
    environment["UV_PYTHON_DOWNLOADS"] = "never"
    environment.pop("PYTHONPATH", None)
    if index := environment.get("PIP_INDEX_URL"):
        environment.setdefault("UV_DEFAULT_INDEX", index)
    result = subprocess.run(
        [find_uv_bin(), *arguments],
        env=environment,
        cwd=config.root,
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=sys.stderr,
        text=True,
        check=False,
    )
    if result.returncode:
        raise RemoteError(
            f"uv could not {purpose}; its message is above.",
            "Check the network and the versions asked for. PIP_INDEX_URL names a mirror.",
        )
    return result.stdout
