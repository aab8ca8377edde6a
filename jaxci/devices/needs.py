"""A test's need, from its Bazel tags and the patterns in `jaxci.toml`."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from jaxci.config import values
from jaxci.config.project import NeedRule, Project
from jaxci.errors import UsageError
from jaxci.model import Need
from jaxci.results.golden import GoldenEntry
from jaxci.results.patterns import Patterns

EXCLUSIVE_TAG, NO_DEVICE_TAG = "jaxci_exclusive", "jaxci_no_device"
_PARSERS = {
    "devices": values.count_or("all"),
    "memory": values.size,
    "processes": values.count_or("all"),
}


def need_of(label: str, tags: Sequence[str], project: Project) -> Need:
    """A target's need: that of its tags, changed by each matching rule in order."""
    has_ranks = any(tag.startswith("jaxci_processes:") for tag in tags)
    if NO_DEVICE_TAG in tags and has_ranks:
        raise UsageError(
            f"{label} has both {NO_DEVICE_TAG} and jaxci_processes, and each rank needs a device.",
            "Remove one of the two tags.",
        )
    if NO_DEVICE_TAG in tags:
        return Need(devices=0)
    need = Need(
        devices=None if project.test.multi_tag in tags and not has_ranks else 1,
        exclusive=EXCLUSIVE_TAG in tags or "exclusive" in tags,
    )
    for tag in tags:
        if tag.startswith("jaxci_") and tag != EXCLUSIVE_TAG:
            need = _with_tag(need, label, tag)
    for rule in project.devices.needs:
        if _matches(label, rule.match.strip()):
            need = _with_rule(need, rule)
    return need


def suite_needs(project: Project) -> Callable[[str, Need], Need]:
    """A function from a test's id, and what its markers ask for, to its need."""
    # A pattern that is not a Bazel label reads like a line of a skip list.
    rules = [
        (Patterns([GoldenEntry(rule.match.strip().removesuffix("/..."))]), rule)
        for rule in project.devices.needs
        if not rule.match.strip().startswith(("//", "@"))
    ]

    def need_of_test(id: str, need: Need) -> Need:
        for pattern, rule in rules:
            if pattern.reason(id) is not None:
                need = _with_rule(need, rule)
        return need

    return need_of_test


def _with_rule(need: Need, rule: NeedRule) -> Need:
    for key, parse in _PARSERS.items():
        if (value := getattr(rule, key)) is not None:
            need = replace(need, **{key: parse(str(value).strip())})
    return need if rule.exclusive is None else replace(need, exclusive=rule.exclusive)


def _with_tag(need: Need, label: str, tag: str) -> Need:
    key, _, value = tag.removeprefix("jaxci_").partition(":")
    if key not in _PARSERS:
        raise UsageError(
            f"{label} has the unknown tag {tag!r}.",
            "jaxci's tags are jaxci_devices:N, jaxci_memory:SIZE, jaxci_processes:N, "
            f"{EXCLUSIVE_TAG} and {NO_DEVICE_TAG}.",
        )
    try:
        return replace(need, **{key: _PARSERS[key](value.strip())})
    except ValueError as expected:
        raise UsageError(f"{label} has the tag {tag!r}.", f"Give it {expected}.") from None


def _matches(label: str, pattern: str) -> bool:
    """A glob, or one of Bazel's wildcards: //package:all and //package/...."""
    pattern = pattern.removesuffix(":all") + ":*" if pattern.endswith(":all") else pattern
    if pattern.removesuffix(":*").endswith("/..."):
        package = pattern.removesuffix(":*").removesuffix("...")
        return label.replace(":", "/").startswith(package) and label.index(":") >= len(package) - 1
    return fnmatchcase(label, pattern)
