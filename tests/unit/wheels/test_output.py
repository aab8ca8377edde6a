import shutil
from pathlib import Path

import pytest
from packaging.version import Version

from jaxci.errors import UsageError
from jaxci.wheels.archive import Name, differing_members
from jaxci.wheels.output import read_manifest, wheels_for
from jaxci.wheels.version import stamp_for
from support import FIXTURES
from support.wheels import make_wheel


@pytest.mark.parametrize(
    ("kind", "candidate", "commit", "dirty", "expected"),
    [
        ("release", None, "ab" * 20, False, "1.2"),
        ("release", "rc1", "ab" * 20, False, "1.2rc1"),
        ("nightly", None, "ab" * 20, False, "1.2.dev20260102"),
        ("default", None, "0012" * 10, False, "1.2.dev20260102+120012001"),
        ("default", None, "ab" * 20, True, "1.2.dev20260102+ababababa.dirty"),
        ("default", None, None, False, "1.2.dev20260102+nocommit"),
    ],
)
def test_versions_are_in_normal_form(kind, candidate, commit, dirty, expected):
    version = "1.2" + stamp_for(kind, candidate, commit, dirty, 1767312000).suffix
    assert version == expected == str(Version(version))


@pytest.mark.parametrize(
    ("tag", "fitting"),
    [
        ("py3-none-any", ["3.11", "3.13", "3.13-ft"]),
        ("cp312-abi3-linux_x86_64", ["3.13"]),
        ("cp313-cp313t-linux_x86_64", ["3.13-ft"]),
        ("cp311-cp311-linux_x86_64", ["3.11"]),
    ],
)
def test_which_pythons_a_wheel_serves(tag, fitting):
    name = Name.of(Path(f"a-1-{tag}.whl"))
    assert list(filter(name.fits, ["3.11", "3.13", "3.13-ft"])) == fitting


def test_the_members_that_differ_are_named(tmp_path):
    first, second = (make_wheel(tmp_path / n, {"same": "", "other": n, n: ""}) for n in "ab")
    assert differing_members(first, first) == []
    assert differing_members(first, second) == [
        *("a (in only one)", "b (in only one)", "demo-1.0.dist-info/RECORD", "other")
    ]


def test_wheels_are_never_chosen_among_or_quietly_left_out(tmp_path):
    wheel = make_wheel(tmp_path, tag="cp311-cp311-linux_x86_64")
    assert list(wheels_for(tmp_path, "3.11")) == [wheel]
    with pytest.raises(UsageError, match=r"no wheel of demo for Python 3\.12"):
        wheels_for(tmp_path, "3.12")
    make_wheel(tmp_path, version="0.9")
    with pytest.raises(UsageError, match="has both"):
        wheels_for(tmp_path, "3.11")


def test_format_1_opens_and_guards_its_wheels(tmp_path):
    shutil.copy(FIXTURES / "formats/manifest-1.json", tmp_path / "manifest.json")
    assert read_manifest(tmp_path).wheels["demo-1.0-py3-none-any.whl"].artifact == "demo"
    with pytest.raises(UsageError, match="which is missing"):
        wheels_for(tmp_path, "3.11")
    make_wheel(tmp_path, tag="py3-none-any")
    with pytest.raises(UsageError, match="is not the file that"):
        wheels_for(tmp_path, "3.11")
