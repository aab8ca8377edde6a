"""What the command line and the Python API both do before a job, and after its error."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from jaxci.config.load import Config, load_config
from jaxci.config.misspellings import misspellings
from jaxci.config.project import find_root
from jaxci.errors import machine_error
from jaxci.host.listener import notify
from jaxci.host.run_environment import with_recorded
from jaxci.standalone.linux import is_locked


def configure(environment: Mapping[str, str], cwd: Path) -> Config:
    """Reads the settings and jaxci.toml, and warns of variables that look misspelled."""
    environment = with_recorded(environment)
    for warning in misspellings(environment):
        notify(f"warning: {warning}")
    try:
        config = load_config(environment, cwd)
    except OSError as error:
        raise machine_error(error) from error
    config.require_known_accelerator()
    return config


def withdraw_stale_reports(
    environment: Mapping[str, str], named: Path | None, default: str, started: float, reason: str
) -> None:
    """Removes an earlier run's verdict, since a CI job publishes whatever the directory holds.

    `default` is relative to the repository. This needs no Config: loading it may have failed.
    """
    from jaxci.results.directory import ResultsDirectory
    from jaxci.results.events import withdraw_reports

    with suppress(OSError):
        root = find_root(Path(environment.get("JAXCI_JAX_GIT_DIR", "").strip()).resolve())
        path = named or root / default
        # A directory that is locked belongs to another jaxci, which is still running.
        if not is_locked(str(path)) and not ResultsDirectory(path).was_written_since(started):
            withdraw_reports(path, reason)
