"""A bisection's reports: text to paste into a bug, `bisect.json`, and the page that draws it."""

from collections.abc import Callable
from pathlib import Path

from jaxci.host.stored import read_stored, readable_json
from jaxci.report.html.document import Advice, Page
from jaxci.report.html.file import add_page
from jaxci.results.changes import Change
from jaxci.results.directory import SUMMARY, ResultsDirectory
from jaxci.results.envelope import Kind, Result, Variant
from jaxci.results.verdict import Verdict
from jaxci.text import code_span, plural
from jaxci.workflows.bisect.record import BISECTION, WHOLE_JOB, Bisection, Finding, Over, Search

_NOUNS = {Over.COMMITS: "commit", Over.XLA: "XLA commit", Over.JAX: "jax release"}
_MAX_SUSPECTS = 20


def write_reports(bisection: Bisection, results: ResultsDirectory) -> None:
    results.rewrite(BISECTION, readable_json(bisection))
    results.rewrite(SUMMARY, summary(bisection, markdown=True))
    add_page(results, page(bisection))


def result_of(bisection: Bisection, directory: Path) -> Result[Bisection]:
    problems = tuple(bisection.problems)
    return Result(Kind.BISECTION, bisection.verdict, bisection, directory, Variant(), {}, problems)


def read_result(directory: Path) -> Result[Bisection] | None:
    if not (path := directory / BISECTION).exists():
        return None
    return result_of(read_stored(path, Bisection, "Bisect again."), directory)


def answer_of(search: Search, digits: int = 40) -> str:
    if search.culprit:
        title = search.titles[search.culprit]
        return f"{_NOUNS[search.over]} {search.culprit[:digits]} {title}".rstrip()
    first, last = search.suspects[0][:12], search.suspects[-1][:12]
    span = first if first == last else f"{first} to {last}"
    return f"no single culprit; {plural(len(search.suspects), 'suspect')}, {span}"


def headline(bisection: Bisection) -> str:
    if bisection.verdict is not Verdict.PASSED:
        return f"{bisection.verdict.replace('_', ' ').upper()}: the bisection did not finish"
    answers = list(dict.fromkeys(answer_of(f.answer, 12) for f in bisection.findings))
    start = "CULPRIT" if bisection.culprit else "RANGE"
    return f"{start}: {answers[0]}" + (f"; and {len(answers) - 1} more" if answers[1:] else "")


def summary(bisection: Bisection, markdown: bool) -> str:
    text: Callable[[str], str] = code_span if markdown else str
    blocks = [f"# {text(headline(bisection))}" if markdown else headline(bisection)]
    blocks += [f"Error: {text(problem.text)}" for problem in bisection.problems]
    blocks += ["\n".join(_lines(finding, text)) for finding in bisection.findings]
    blocks += [f"Note: {text(note)}" for note in bisection.notes]
    blocks.append(f"{plural(bisection.runs, 'run')} of {text(f'jaxci {bisection.job}')}")
    return "\n\n".join(blocks) + "\n"


def _lines(finding: Finding, text: Callable[[str], str]) -> list[str]:
    lines = []
    for search in finding.searches:
        named = "Culprit" if search is finding.answer else "Through"
        lines.append(f"- {named if search.culprit else 'Range'}: {text(answer_of(search))}")
        if not search.culprit:
            shown = list(search.titles.items())[:_MAX_SUSPECTS]
            lines += [f"  - {text(f'{name[:12]} {title}'.rstrip())}" for name, title in shown]
        lines += [f"  - {text(note)}" for note in search.notes]
    lines.append(f"- Cause: {text(finding.cause)}")
    if finding.message and finding.message not in finding.cause:
        lines.append(f"- Message: {text(finding.message)}")
    lines += [f"- Test: {text(test)}" for test in finding.tests if test != WHOLE_JOB]
    if finding.others:
        lines.append(f"- Not run: {plural(finding.others, 'more test')} with this cause")
    return [*lines, f"- Repeat: {text(' && '.join(finding.answer.repeat))}"]


def page(bisection: Bisection) -> Page:
    advice = [Advice(problem.text) for problem in bisection.problems]
    advice += [
        Advice(f"Repeat the failure of {finding.tests[0]}.", " && ".join(finding.answer.repeat))
        for finding in bisection.findings
    ]
    is_done = bisection.verdict is Verdict.PASSED
    ends = bisection.findings[0].searches[0] if bisection.findings else None
    facts = {"job": f"jaxci {bisection.job}", "runs": str(bisection.runs)}
    facts |= {"good end": ends.good, "bad end": ends.bad} if ends else {}
    return Page(
        headline(bisection),
        "bad" if not is_done else "good" if bisection.culprit else "warn",
        bisection.notes,
        facts,
        "A culprit fails with the cause, and its parent passes." if ends else "Nothing was found.",
        [
            Change("", finding.cause, True, [*map(answer_of, finding.searches)])
            for finding in bisection.findings
        ],
        advice,
        "bisection.html",
        {"findings": bisection.findings, "answer_of": answer_of},
    )
