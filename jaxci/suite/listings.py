"""Checks that all workers collect the same tests from a file, with the same parameters."""

from typing import NamedTuple

from jaxci.errors import UsageError
from jaxci.suite.messages import Collected, File


class Listing(NamedTuple):
    tests: list[str]
    signatures: list[int]
    samples: list[int]
    after: tuple[File, ...]  # The files that were imported first, which can change its tests.


class Listings:
    """The first collection of each file under one kind of lease."""

    def __init__(self, allows_variation: bool) -> None:
        self.allows_variation = allows_variation
        self._by_file: dict[File, Listing] = {}

    def first(self, file: File, found: Collected, after: tuple[File, ...]) -> Listing:
        """The file's listing, which is `found` if it has none yet."""
        return self._by_file.setdefault(
            file, Listing(found.tests, found.signatures, found.samples, after)
        )

    def difference(self, listing: Listing, found: Collected) -> str:
        """How `found` differs, in words. The order of the tests does not matter."""
        listed = dict(zip(listing.tests, listing.signatures, strict=True))
        again = dict(zip(found.tests, found.signatures, strict=True))
        if odd := sorted(listed.keys() ^ again.keys()):
            return f"{odd[0]} is collected in one process and not in another"
        if self.allows_variation:
            return ""
        varying = [id for id, signature in listed.items() if again[id] != signature]
        # Arrays may hold new random numbers, but not those that were listed for another test.
        samples = dict(zip(listing.tests, listing.samples, strict=False))
        known = set(listing.samples)
        varying += [
            id
            for id, sample in zip(found.tests, found.samples, strict=False)
            if sample != samples.get(id) and sample in known
        ]
        return next((f"{id} has other parameters in another process" for id in varying), "")


def varying_tests(difference: str) -> UsageError:
    return UsageError(
        f"{difference}, so some cases would run twice and others never.",
        "Make the tests the same in every process: sort what comes from a set or a directory, "
        "and seed what is random. If any sample will do, set JAXCI_ALLOW=varying-parameters.",
    )
