"""Finds the tests of a golden list again after they were renumbered or moved. It does no I/O."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from jaxci.results.identities import (
    identity,
    split_identity,
    unnumbered,
    without_class,
    without_file,
)


def match_in_file(
    listed: Iterable[str], parameters: Mapping[str, str], is_upgrade: bool
) -> dict[str, str]:
    """The id that each listed identity now has. One whose parameters are gone is left out.

    `parameters` are those of the file's numbered tests. Whether a test without any exists is not
    checked here.
    """
    by_case = {unnumbered(identity(id, text)): id for id, text in parameters.items()}
    found, unmatched = {}, []
    for line in listed:
        if not split_identity(line)[1]:
            found[line] = line
        elif id := by_case.get(unnumbered(line)):
            found[line] = id
        else:
            unmatched.append(line)
    # If no case has a line's parameters, someone edited the values, and the line keeps its number.
    # That does not hold in another release of JAX's tests, where the number may mean any case.
    claimed = set(found.values())
    for line in () if is_upgrade else unmatched:
        if (id := split_identity(line)[0]) not in claimed:
            found[line] = id
            claimed.add(id)
    return found


def match_moved(
    lost: Collection[str], unlisted: Collection[str], is_upgrade: bool
) -> dict[str, str]:
    """The id of each lost identity that is now in another file or class.

    A name is followed only if just one lost test and one unlisted test have it.
    """
    keys: list[Callable[[str], object]] = [without_file, _file_and_name]
    moved: dict[str, str] = {}
    for key in [*keys, without_class] if is_upgrade else keys:
        taken = set(moved.values())
        before = _grouped(key, (line for line in lost if line not in moved))
        now = _grouped(key, (t for t in unlisted if split_identity(t)[0] not in taken))
        for name, lines in before.items():
            if len(lines) == len(now.get(name, ())) == 1:
                moved[lines[0]] = split_identity(now[name][0])[0]
    return moved


def _file_and_name(text: str) -> tuple[str, str]:
    return text.partition("::")[0], without_class(text)


def _grouped(key: Callable[[str], object], texts: Iterable[str]) -> dict[object, list[str]]:
    groups = defaultdict(list)
    for text in texts:
        groups[key(text)].append(text)
    return groups
