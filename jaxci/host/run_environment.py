"""The variables that a run had, kept so that its rerun commands can have them too.

Any variable may hold a secret that its name does not give away. So the record is private, and
is neither in the results nor in the cache, both of which CI systems upload.
"""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from jaxci.host.cache import digest
from jaxci.host.files import write_atomically
from jaxci.host.listener import notify
from jaxci.redaction import redacted

VARIABLE = "JAXCI_RUN_ENVIRONMENT"
_KEPT_RECORDS = 200
# These describe one shell, CI job or lease, and would be wrong in another.
_TRANSIENT = re.compile(
    r"(GITHUB|ACTIONS|RUNNER|SLURMD?|SSH|TEST|PYTEST_XDIST|JAXCI_REMOTE)_\w+|JAXCI_LEASE\w*"
    rf"|\w*(VISIBLE|PORTSERVER)\w*|PYTEST_CURRENT_TEST|(OLD)?PWD|SHLVL|_|TERM|TMPDIR|{VARIABLE}"
    r"|GPU_DEVICE_ORDINAL"
)


def state_home(environment: Mapping[str, str]) -> Path:
    """The directory for files that must outlive the cache, which users may delete."""
    return Path(environment.get("XDG_STATE_HOME") or Path.home() / ".local/state", "jaxci")


def is_repeatable(name: str, value: str) -> bool:
    """Whether a rerun may have this variable."""
    return not _TRANSIENT.fullmatch(name) and redacted(f"{name}={value}") == f"{name}={value}"


def record(variables: Mapping[str, str], environment: Mapping[str, str]) -> list[str]:
    """Returns the assignment that brings the variables back, if there is anything to keep."""
    if not (kept := {name: v for name, v in variables.items() if is_repeatable(name, v)}):
        return []
    text, directory = json.dumps(kept, sort_keys=True), state_home(environment) / "environments"
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(directory / f"{digest(text)}.json", text)
    except OSError:  # A read-only home must not stop the run.
        return []
    with suppress(OSError):  # Another run may be removing the same.
        for old in sorted(directory.glob("*.json"), key=os.path.getmtime)[:-_KEPT_RECORDS]:
            old.unlink()
    return [f"{VARIABLE}={digest(text)}"]


def with_recorded(environment: Mapping[str, str]) -> dict[str, str]:
    """Adds the variables of the record that is named. Those that are set stay, and PATH grows."""
    if not re.fullmatch(r"[0-9a-f]{16}", name := environment.get(VARIABLE, "").strip()):
        return dict(environment)
    try:
        recorded = json.loads((state_home(environment) / f"environments/{name}.json").read_text())
    except (OSError, ValueError):
        notify("warning: this machine has no record of the run's other variables; continuing")
        return dict(environment)
    entries = f"{recorded.get('PATH', '')}:{environment.get('PATH', '')}".split(":")
    return {**recorded, **environment, "PATH": ":".join(dict.fromkeys(filter(None, entries)))}
