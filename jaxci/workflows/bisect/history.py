"""The candidates between a good end and a bad one, and which of them each one contains."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxci.errors import UsageError
from jaxci.host.git import Git
from jaxci.workflows.bisect.record import Over, Point

GOOD_END = -1  # Its index.
MAX_CANDIDATES = 30_000  # XLA has about half as many commits in a year.


class Candidate(NamedTuple):
    point: Point
    over: Over
    name: str  # A hash or a version.
    title: str = ""
    parents: tuple[int, ...] = ()
    # An ancestor of the good end from which a merged branch starts. It is not known to be good,
    # since the good end may have a fix that it lacks.
    is_before_good: bool = False


class History:
    """Candidates by index, parents first. The last is the bad end."""

    def __init__(self, good: Candidate) -> None:
        self.good = good
        self.candidates: list[Candidate] = []
        # For each candidate, a bit set of the changes that it has: its own and its ancestors'.
        self.contents: list[int] = []

    def __getitem__(self, index: int) -> Candidate:
        return self.good if index == GOOD_END else self.candidates[index]

    @property
    def last(self) -> int:
        return len(self.candidates) - 1

    def add(self, candidate: Candidate) -> int:
        contents = 1 << len(self.candidates)
        for parent in candidate.parents:
            contents |= 0 if parent == GOOD_END else self.contents[parent]
        self.candidates.append(candidate)
        self.contents.append(contents)
        return self.last

    def add_releases(self, versions: Sequence[str], point_of: Callable[[str], Point]) -> None:
        for version in versions:
            self.add(Candidate(point_of(version), Over.JAX, version, parents=(self.last,)))

    def add_commits(
        self, git: Git, over: Over, good: str, bad: str, point_of: Callable[[str], Point]
    ) -> None:
        """Adds the commits that `bad` has and `good` lacks, after all that is there."""
        count = int(git("rev-list", "--count", f"{good}..{bad}"))
        if not 0 < count <= MAX_CANDIDATES:
            raise _bad_range(count, good, bad)
        options = ("--topo-order", "--reverse", "--boundary", "--format=%m %H %P%x09%s")
        listing = git("log", "--no-show-signature", *options, f"{good}..{bad}", "--")
        index_of = {good: self.last}
        for line in listing.removesuffix("\n").split("\n"):
            head, _, title = line.partition("\t")
            mark, commit, *parents = head.split()
            if commit != good:
                is_before = mark == "-"
                known = () if is_before else tuple(index_of[parent] for parent in parents)
                candidate = Candidate(point_of(commit), over, commit, title, known, is_before)
                index_of[commit] = self.add(candidate)


def _bad_range(count: int, good: str, bad: str) -> UsageError:
    if count:
        return UsageError(
            f"{count} commits lie between the ends, and the limit is {MAX_CANDIDATES}.",
            "Name a later --good.",
        )
    return UsageError(
        f"No commit lies between the ends: {good[:12]} already has all of {bad[:12]}.",
        "--good must be older than --bad. Check whether they are swapped.",
    )
