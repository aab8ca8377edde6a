import sys

import pytest

from jaxci.errors import UsageError
from jaxci.wheels.audit import Limits
from jaxci.wheels.sdist import audit_sdist, mismatches, rebuild_faults
from support.wheels import make_sdist, make_wheel


@pytest.mark.parametrize(
    ("files", "faults"),
    [
        ({}, []),
        ({"PKG-INFO": "Name: Demo\r\nVersion: 1.0.0\r\n"}, []),
        ({"PKG-INFO": None}, ["its name says demo 1.0, and PKG-INFO says nothing"]),
        (
            {"PKG-INFO": "Name: demo\nVersion: 2"},
            ["its name says demo 1.0, and PKG-INFO says demo 2"],
        ),
        ({"pyproject.toml": None}, ["it has neither pyproject.toml nor setup.py"]),
    ],
)
def test_an_sdist_must_agree_with_its_name(tmp_path, files, faults):
    audit = audit_sdist(make_sdist(tmp_path, files), Limits(1))
    assert [fault.text for fault in audit.faults] == faults


def test_a_damaged_or_escaping_sdist_is_refused(tmp_path):
    with pytest.raises(UsageError, match="would be unpacked outside it"):
        audit_sdist(make_sdist(tmp_path, {"../../x": ""}), Limits(1))
    path = make_sdist(tmp_path)
    whole = path.read_bytes()
    for length in (0, 100, len(whole) - 4):
        path.write_bytes(whole[:length])
        with pytest.raises(UsageError, match="is truncated"):
            audit_sdist(path, Limits(1))


def test_an_sdist_must_be_that_of_its_wheel(configure, tmp_path):
    wheel = make_wheel(tmp_path, tag="py3-none-any")
    assert list(mismatches(make_sdist(tmp_path, version="0.9"), wheel))
    broken = make_sdist(tmp_path, {"own.py": None})
    (fault,) = rebuild_faults(configure(), broken, wheel, sys.executable, tmp_path)
    assert fault.startswith("no wheel can be built")
