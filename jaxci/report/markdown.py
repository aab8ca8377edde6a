"""Renders `summary.md`. Text from a test or a device is untrusted, so it is quoted as code."""

from collections.abc import Iterator

from jaxci.report import compilation, wording
from jaxci.report.tracebacks import SharedFailure, shared_failures
from jaxci.results.run import Run, TestResult
from jaxci.text import code_span, longer_run_of_backticks, printable, shorten

# With the cuts below, these keep the file under the 1 MiB of a GitHub step summary.
_MAX_FAILURES = 50
_MAX_REMARKS = 100
_MAX_SHARING = 100
_PROGRAMS_BYTES = 128 << 10
_SHARING_BYTES = 64 << 10  # For all lists of tests that share a failure.


def summary(run: Run) -> str:
    blocks = [f"# {code_span(wording.headline(run))}", wording.tally(run), *wording.scores(run)]
    blocks.append(f"Evidence: {code_span(wording.evidence(run))}")
    if software := wording.software(run):
        blocks.append(f"Ran with {code_span(software)}")
    failures, remarks = shared_failures(run), wording.remarks(run)
    if run.programs:
        blocks += ["## Programs", compilation.markdown(run, _PROGRAMS_BYTES)]
    if failures:
        blocks += ["## Failures", *_failures(failures[:_MAX_FAILURES])]
    if remarks:
        items = [f"- **{heading}** {code_span(text)}" for heading, text in remarks[:_MAX_REMARKS]]
        blocks += ["## Remarks", "\n".join(items)]
    if len(failures) > _MAX_FAILURES or len(remarks) > _MAX_REMARKS:
        blocks.append("The rest is in `results.json`.")
    return "\n\n".join(blocks) + "\n"


def _failures(failures: list[SharedFailure]) -> Iterator[str]:
    room = _SHARING_BYTES
    for failure in failures:
        yield _failure(failure.first)
        items = []
        for result in failure.others[:_MAX_SHARING]:
            item = f"- {code_span(result.id)}"
            room -= len(item.encode())
            if room >= 0:
                items.append(item)
        if unlisted := len(failure.others) - len(items):
            items.append(f"- {unlisted} more are in `results.json`.")
        if items:
            yield from (failure.heading, "\n".join(items))


def _failure(result: TestResult) -> str:
    attempt = result.last
    parts = [f"### {wording.failure_label(result)}: {code_span(result.id)}"]
    if text := f"{attempt.message}\n{attempt.detail}".strip():
        text = printable(shorten(text, 1500))
        fence = "``" + longer_run_of_backticks(text)
        parts.append(f"{fence}text\n{text}\n{fence}")
    log = [f"- Log: {code_span(attempt.log)}"] if attempt.log else []
    return "\n\n".join([*parts, "\n".join([*log, f"- Rerun: {code_span(result.rerun)}"])])
