"""The version suffix, such as .dev20260102, that all wheels of a build share, as in JAX."""

import time
from typing import NamedTuple

from jaxci.errors import UsageError


class Stamp(NamedTuple):
    suffix: str
    date: str  # YYYYMMDD
    commit: str


def stamp_for(
    kind: str, candidate: str | None, commit: str | None, dirty: bool, seconds: float
) -> Stamp:
    """`seconds` is the time of the commit, or for a nightly build the present."""
    date = time.strftime("%Y%m%d", time.gmtime(seconds))
    if candidate and kind != "release":
        raise UsageError(
            f"JAXCI_WHEEL_RC_VERSION is set, and JAXCI_ARTIFACT_TYPE is {kind}.",
            "Set JAXCI_ARTIFACT_TYPE=release, or unset the first.",
        )
    # A local part that is all digits would lose its leading zeros, and no longer match.
    local = f"+{commit.lstrip('0')[:9]}" if commit else "+nocommit"
    if commit and dirty:
        local += ".dirty"
    suffixes = {
        "release": candidate or "",
        "nightly": f".dev{date}",
        "default": f".dev{date}{local}",
    }
    return Stamp(suffixes[kind], date, commit or "")
