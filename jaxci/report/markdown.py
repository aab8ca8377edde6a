"""Renders `summary.md`. Text from a test or a device is untrusted, so it is quoted as code."""

from jaxci.report import wording
from jaxci.results.run import Run, TestResult
from jaxci.text import code_span, longer_run_of_backticks, printable, shorten

# With the cuts below, these keep the file under the 1 MiB of a GitHub step summary.
_MAX_FAILURES = 50
_MAX_REMARKS = 100


def summary(run: Run) -> str:
    blocks = [f"# {code_span(wording.headline(run))}", wording.tally(run), *wording.scores(run)]
    blocks.append(f"Evidence: {code_span(wording.evidence(run))}")
    if software := wording.software(run):
        blocks.append(f"Ran with {code_span(software)}")
    failures, remarks = wording.failures(run), wording.remarks(run)
    if failures:
        blocks += ["## Failures", *map(_failure, failures[:_MAX_FAILURES])]
    if remarks:
        items = [f"- **{heading}** {code_span(text)}" for heading, text in remarks[:_MAX_REMARKS]]
        blocks += ["## Remarks", "\n".join(items)]
    if len(failures) > _MAX_FAILURES or len(remarks) > _MAX_REMARKS:
        blocks.append("The rest is in `results.json`.")
    return "\n\n".join(blocks) + "\n"


def _failure(result: TestResult) -> str:
    attempt = result.last
    parts = [f"### {wording.failure_label(result)}: {code_span(result.id)}"]
    if text := f"{attempt.message}\n{attempt.detail}".strip():
        text = printable(shorten(text, 1500))
        fence = "``" + longer_run_of_backticks(text)
        parts.append(f"{fence}text\n{text}\n{fence}")
    log = [f"- Log: {code_span(attempt.log)}"] if attempt.log else []
    return "\n\n".join([*parts, "\n".join([*log, f"- Rerun: {code_span(result.rerun)}"])])
