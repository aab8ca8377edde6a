"""What the golden list expects of each collected test, and which of its tests are not there."""

from collections import defaultdict

from jaxci.model import Expectation, Expected, ListFollowed, Outcome
from jaxci.results.identities import identity, split_identity
from jaxci.suite.following import match_in_file, match_moved
from jaxci.suite.journal import Journal
from jaxci.suite.lists import Lists
from jaxci.suite.messages import AttemptReport, Collected, File
from jaxci.suite.slot import AttemptContext

NOWHERE = AttemptContext((), 0.0)


class Expectations:
    def __init__(self, lists: Lists, journal: Journal) -> None:
        self._lists, self._journal = lists, journal
        self._ids: defaultdict[str, dict[str, str]] = defaultdict(dict)  # By file and identity.
        self._unlisted: dict[str, str] = {}  # The file of each identity that is on no line.
        self._lost: dict[str, tuple[str, str]] = {}  # Each one's file, and why that is red.

    def ids_to_look_for(self, file: File) -> list[str]:
        return list(dict.fromkeys(split_identity(line)[0] for line in self._lists.listed(file.id)))

    def match(self, file: File, found: Collected) -> None:
        """Call it for each collection of a file, since other devices can give it other tests."""
        listed, is_upgrade = self._lists.listed(file.id), bool(self._lists.upgraded_from)
        ids = self._ids[file.id]
        ids |= match_in_file(listed, found.parameters, is_upgrade and not found.trouble)
        if self._lists.has_golden_list:
            claimed = set(ids.values())
            unlisted = [id for id in found.tests if id not in claimed]
            self._unlisted |= {
                identity(id, found.parameters.get(id, "")): file.id for id in unlisted
            }

    def listed(self, file: File) -> dict[str, Expectation]:
        """By the ids that the tests now have."""
        lines, ids = self._lists.listed(file.id), self._ids[file.id]
        return {id: lines[line] for line, id in ids.items()}

    def absent(self, file: File, found: Collected) -> list[str]:
        """The listed identities that the command line asks for, and that the file lacks."""
        ids, absent = self._ids[file.id], set(found.absent)
        selected = absent.union(found.tests, found.hidden)
        # A test that was named by itself shows nothing of the others, of which one may match.
        named = {f"{file.id}::{selector}" for selector in file.selectors} - absent
        return [
            line
            for line in self._lists.listed(file.id)
            if (id := split_identity(line)[0]) not in named
            if (ids[line] in absent if line in ids else id in selected)
        ]

    def close_file(self, file: File, found: Collected, lost: dict[str, str]) -> None:
        """Call it after a file's last collection. `lost` may turn up in another file or class."""
        self._lost |= {line: (file.id, reason) for line, reason in lost.items()}
        absent = set(found.absent)
        if changed := {
            line: id
            for line, id in self._ids[file.id].items()
            if id not in absent and line not in (id, identity(id, found.parameters.get(id, "")))
        }:
            self._journal.recorder.emit(ListFollowed(changed))

    def settle_lost(self) -> None:
        """Each has moved, was removed by the new release of JAX, or is a regression."""
        if not self._lost:
            return
        lists, recorder = self._lists, self._journal.recorder
        moved = match_moved(self._lost, self._unlisted, bool(lists.upgraded_from))
        files = {split_identity(text)[0]: file for text, file in self._unlisted.items()}
        listed = {file: lists.listed(file) for file in {file for file, _ in self._lost.values()}}
        removed = []
        for line, (file, reason) in self._lost.items():
            if id := moved.get(line):
                if id in recorder.run.cases(files[id]) and lists.expectation(id, None) is None:
                    recorder.emit(Expected(files[id], listed[file][line], [id]))
            elif lists.upgraded_from:
                removed.append(line)
            elif lists.sharding.takes(split_identity(line)[0]):
                recorder.emit(Expected(file, Expectation.PASS, [line]))
                if not recorder.run.cases(file)[line].attempts:
                    self._journal.record(
                        file, line, AttemptReport(Outcome.NOT_RUN, reason), NOWHERE
                    )
        if moved or removed:
            recorder.emit(ListFollowed(moved, removed))
        taken = set(moved.values())
        self._unlisted = {
            t: f for t, f in self._unlisted.items() if split_identity(t)[0] not in taken
        }
        self._lost = {}
