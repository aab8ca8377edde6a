import json
import shutil

import pytest

from jaxci.errors import UsageError
from jaxci.results.envelope import Kind
from jaxci.xla.job import build_xla
from jaxci.xla.report import read_result
from jaxci.xla.request import XlaBuildRequest, choose_backend
from support import FIXTURES


def write_report(directory, cause=None, **fields):
    problem = cause and {"type": "problem", "cause": cause, "text": "It broke."}
    software = {"xla": "abc", "xla_patches": "none"}
    report = {"software": software, "backend": "CUDA", "problem": problem, "format": 1}
    (directory / "build.json").write_text(json.dumps(report | fields))


@pytest.mark.parametrize(
    ("cause", "exit_code"),
    [(None, 0), ("build", 1), ("usage", 2), ("tests", 3), ("remote", 34), ("machine", 36)],
)
def test_a_stored_build_gives_its_verdict(tmp_path, cause, exit_code):
    assert read_result(tmp_path) is None
    write_report(tmp_path, cause)
    result = read_result(tmp_path)
    assert (result.kind, result.exit_code, result.variant.xla) == (Kind.XLA_BUILD, exit_code, "abc")
    assert [problem.cause for problem in result.problems] == ([cause] if cause else [])
    assert result.details.build.page().tone == ("bad" if cause else "good")


@pytest.mark.parametrize(("field", "exit_code"), [("tests_requested", 4), ("interrupted", 8)])
def test_a_job_that_stopped_early_is_not_green(tmp_path, field, exit_code):
    write_report(tmp_path, **{field: True})
    result = read_result(tmp_path)
    assert (result.exit_code, result.details.build.page().tone) == (exit_code, "bad")


def test_tests_that_did_not_finish_outrank_a_good_build(tmp_path):
    events = shutil.copyfile(
        FIXTURES / "formats/results-1-test/events.jsonl", tmp_path / "events.jsonl"
    )
    events.write_text(events.read_text().partition("\n")[0] + "\n")
    write_report(tmp_path)
    assert read_result(tmp_path).exit_code == 8


@pytest.mark.parametrize(
    ("accelerator", "backend", "expected"),
    [("simulated", None, "cpu"), ("cuda", None, "cuda"), ("", None, "cuda"), ("tpu", "cpu", "cpu")],
)
def test_the_backend_follows_the_accelerator(configure, accelerator, backend, expected):
    config = configure(JAXCI_ACCELERATOR=accelerator)
    assert choose_backend(config, XlaBuildRequest(backend=backend)) == expected


def test_another_accelerator_needs_a_backend(configure):
    with pytest.raises(UsageError, match="cuda or cpu, not rocm"):
        build_xla(configure(JAXCI_ACCELERATOR="rocm"), XlaBuildRequest())
