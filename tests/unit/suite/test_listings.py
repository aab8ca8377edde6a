import pytest

from jaxci.suite.listings import Listings
from jaxci.suite.messages import Collected, File

FILE = File("a", "a")
FIRST = Collected(["x", "y"], [1, 2], [10, 20])
MISSING = "is collected in one process and not in another"
VARYING = "has other parameters in another process"


def difference(found, first=FIRST, allows_variation=False):
    listings = Listings(allows_variation)
    return listings.difference(listings.first(FILE, first, ()), found)


def test_the_first_collection_of_a_file_stays_its_listing():
    listings, other = Listings(False), File("b", "b")
    listings.first(FILE, FIRST, (other,))
    listing = listings.first(FILE, Collected(), ())
    assert (listing.tests, listing.after) == (["x", "y"], (other,))
    assert listings.first(other, Collected(), ()).tests == []


@pytest.mark.parametrize(
    ("found", "strict", "waived"),
    [
        pytest.param(FIRST, "", "", id="same"),
        pytest.param(Collected(["y", "x"], [2, 1], [20, 10]), "", "", id="reordered"),
        pytest.param(Collected(["x", "y"], [1, 2], [30, 40]), "", "", id="new random arrays"),
        pytest.param(Collected(["x"], [1], [10]), f"y {MISSING}", f"y {MISSING}", id="fewer"),
        pytest.param(
            Collected(["x", "y", "z"], [1, 2, 3]), f"z {MISSING}", f"z {MISSING}", id="more"
        ),
        pytest.param(Collected(["x", "y"], [1, 3], [10, 20]), f"y {VARYING}", "", id="parameters"),
        pytest.param(
            Collected(["x", "y"], [1, 2], [20, 10]), f"x {VARYING}", "", id="swapped arrays"
        ),
    ],
)
def test_differences(found, strict, waived):
    assert difference(found) == strict
    assert difference(found, allows_variation=True) == waived


def test_tests_without_arrays_are_compared_by_their_signatures():
    first = Collected(["x"], [1])
    assert difference(first, first) == ""
    assert difference(Collected(["x"], [2]), first) == f"x {VARYING}"
