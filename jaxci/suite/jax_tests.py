"""Fetching JAX's own tests for the installed version."""

import re
from pathlib import Path

from jaxci.config.load import Config
from jaxci.errors import RemoteError, UsageError
from jaxci.host.cache import Cache
from jaxci.host.fetch import without_credentials
from jaxci.host.git import Git, local_server
from jaxci.host.listener import notify

# Not the `jax` directory, which would hide the installed package.
_NEEDED = ("/tests/", "/conftest.py", "/pyproject.toml")


def fetch_jax_tests(config: Config, version: str) -> Path:
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)+", version):
        raise UsageError(
            f"--jax-tests needs a released jax, and the interpreter has {version or 'none'}.",
            "Give the path of the tests in a checkout instead.",
        )
    remote, tag = config.settings.jax_remote, f"jax-v{version}"
    server = []
    if Path(remote).is_dir():  # git makes a shallow copy only of a URL.
        command = local_server(Path(remote).resolve())
        server = [f"--upload-pack={command}", f"--config=remote.origin.uploadpack={command}"]
        remote = Path(remote).resolve().as_uri()

    def build(directory: Path) -> None:
        notify(f"fetching JAX's tests at {tag}")
        shallow = ["--depth=1", "--filter=blob:none", "--no-checkout", f"--branch={tag}"]
        for arguments in (
            ["clone", *shallow, *server, "--", remote, "."],
            ["sparse-checkout", "set", "--no-cone", *_NEEDED],
            ["checkout", "--detach", tag],
        ):
            result = Git(directory, config.environment).attempt(*arguments)
            if not result.ok:
                raise RemoteError(
                    f"Cannot fetch {tag}: {without_credentials(result.explain())}",
                    "Check the network, or name a mirror in JAXCI_JAX_REMOTE.",
                )
        (directory / ".git" / "config").write_text("")  # The remote's URL can hold a token.

    return Cache(config.settings.cache_dir).entry("jax-tests", f"{remote} {tag}", build)
