import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxci.errors import UsageError
from jaxci.xla_source.patch import Conflict, parse_patch, read_files
from jaxci.xla_source.series import try_series
from support.xla import FIVE, LINES, TEN, patch_of

AGAIN = patch_of("five", "FIVE", "line 4", "line 6")
NEW_FILE = "--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+new\n"


def states(texts, lines, **others):
    patches = [parse_patch(Path("p"), text.encode(), 1) for text in texts]
    return [
        trial.state for trial in try_series(patches, {"xla/lines.txt": lines.encode(), **others})
    ]


def test_patches_are_cumulative():
    assert states([FIVE, AGAIN], LINES) == ["applies", "applies"]
    assert states([AGAIN, FIVE, TEN], LINES) == ["conflicts", "applies", "applies"]


def test_a_merged_patch_is_recognised_under_a_later_one():
    assert states([FIVE, AGAIN], LINES.replace("line 5", "FIVE")) == ["already upstream"] * 2


def test_a_new_file_that_exists_is_upstream_only_if_it_is_the_same():
    assert states([NEW_FILE], "", new=b"new\n") == ["already upstream"]
    assert states([NEW_FILE], "", new=b"other\n") == ["conflicts"]


def test_a_link_cannot_lead_a_patch_out_of_the_tree(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path.parent)
    with pytest.raises(UsageError, match="links to outside"):
        read_files(tmp_path, ["link/file"])


@given(st.integers(0, len(FIVE)), st.integers(0, 9), st.text("@-+ \n\\/.,09", max_size=4))
def test_a_damaged_patch_is_refused_or_stays_in_the_tree(at, cut, noise):
    with contextlib.suppress(UsageError, Conflict):
        patch = parse_patch(Path("p"), (FIVE[:at] + noise + FIVE[at + cut :]).encode(), 1)
        files = patch.apply({"xla/lines.txt": LINES.encode()})
        assert all(".." not in Path(name).parts and name[0] != "/" for name in files)
