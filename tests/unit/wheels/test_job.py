from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxci.results.envelope import Kind
from jaxci.wheels.job import WheelAuditRequest, audit_wheels
from jaxci.wheels.report import read_result
from support.wheels import make_wheel


@pytest.mark.parametrize(("extra", "exit_code"), [({}, 0), ({"stray": ""}, 3)])
def test_an_audit_runs_silently_in_any_thread(configure, tmp_path, capfd, extra, exit_code):
    request = WheelAuditRequest([make_wheel(tmp_path, after=extra)])
    with ThreadPoolExecutor() as pool:
        result = pool.submit(audit_wheels, configure(), request).result()
    assert (result.kind, result.exit_code) == (Kind.WHEELS, exit_code)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("fields", "exit_code"),
    [
        ('"audits": [{"wheel": "a.whl"}], "differences": {"a.whl": []}', 0),
        ('"audits": [{"wheel": "a.whl", "faults": [{"rule": "size", "text": "big"}]}]', 3),
        ('"differences": {"a.whl": ["lib.so"]}', 3),
        (
            '"tests": [{"wheel": "a.whl", "python": "3.12", "devices": "1 GPU", "imports": 1,'
            ' "smoke": "", "failure": "It crashed."}]',
            3,
        ),
    ],
)
def test_a_stored_report_gives_its_verdict(tmp_path, fields, exit_code):
    assert read_result(tmp_path) is None
    (tmp_path / "wheels.json").write_text(f'{{{fields}, "format": 1}}')
    result = read_result(tmp_path)
    assert (result.kind, result.exit_code, result.directory) == (Kind.WHEELS, exit_code, tmp_path)
    assert "a.whl" in result.details.text()
