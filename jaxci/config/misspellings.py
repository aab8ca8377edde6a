"""Warns of variables whose names look like mistyped settings."""

from collections.abc import Mapping

from jaxci.config.settings import VARIABLES

# Set by jaxci for its children, or by JAX's CI for jobs that jaxci does not run.
_NOT_SETTINGS = (
    "JAXCI_LEASE",
    "JAXCI_LEASED_DEVICES",
    "JAXCI_RANK",
    "JAXCI_PROCESSES",
    "JAXCI_TEST_CHANNEL",
    "JAXCI_CUDA_PLUGIN",
    "JAXCI_WHEELS",
    "JAXCI_LABELS_TOKEN",
    "JAXCI_HEADERS_CACHE",
    "JAXCI_HEADERS_EXECUTOR",
    "JAXCI_REQUIRE_PLATFORM",
    "JAXCI_STARLARK",
    "JAXCI_COMMAND",
    "JAXCI_BENCH_HOOK",
    "JAXCI_BENCH_SOCKET",
    "JAXCI_TEST_HOOK",
    "JAXCI_TEST_NOTES",
    "JAXCI_TEST_SANITIZER",
    "JAXCI_TEST_PRELOAD",
    "JAXCI_TEST_TOOL",
    "JAXCI_TEST_GCOV",
    "JAXCI_ROCM_VERSION",
)


def misspellings(environment: Mapping[str, str]) -> list[str]:
    """A warning for each variable whose name looks like a mistyped setting."""
    known = [*(variable.name for variable in VARIABLES.values()), *_NOT_SETTINGS]
    unknown = [
        n for n in environment if n.upper().startswith(("JAXCI", "JAX_CI")) and n not in known
    ]
    if not unknown:
        return []
    from difflib import get_close_matches

    return [
        f"{name} is not a setting. Did you mean {match}?"
        for name in sorted(unknown)
        for match in get_close_matches(name.upper(), known, n=1, cutoff=0.8)
    ]
