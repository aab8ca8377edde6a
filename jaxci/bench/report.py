"""Benchmark results for a terminal and for a pull request."""

import statistics
from collections import Counter

from jaxci.bench.comparison import Comparison, Side
from jaxci.bench.explanation import Explanation
from jaxci.bench.rows import BenchmarkVerdict, Row, shown_value
from jaxci.bench.samples import Benchmark, Samples
from jaxci.report.tables import markdown_table, table
from jaxci.standalone.bench.units import duration, quantity, size
from jaxci.text import code_span, commit_words, plural, shorten

# A GitHub comment holds 65,536 characters.
MAX_MARKDOWN = 60_000
_HEADINGS = ("Verdict", "Benchmark", "Base", "Head", "Head / base", "Interval", "Samples")
_FACT_HEADINGS = ("For an iteration", "Base", "Head")
_MAX_EXPLANATIONS = 10
_HEADLINES = {"passed": "NO REGRESSION", "failed": "REGRESSION", "nothing_ran": "NOTHING COMPARED"}


def describe(side: Side | Samples) -> str:
    commit = commit_words(side.commit, side.dirty)
    parts = [commit, *(f"{name} {value}" for name, value in side.software.items())]
    return ", ".join(filter(None, parts)) or "unknown commit"


def inconclusive(comparison: Comparison) -> int:
    """How many rows are inconclusive, if the comparison passed. Otherwise 0."""
    count = sum(row.verdict is BenchmarkVerdict.INCONCLUSIVE for row in comparison.rows)
    return count if comparison.verdict == "passed" else 0


def headline(comparison: Comparison) -> str:
    words, devices = _HEADLINES[comparison.verdict], comparison.head.machine.get("devices")
    if open_rows := inconclusive(comparison):
        decided = sum(bool(row.ratio) for row in comparison.rows) > open_rows
        words = f"{words} FOUND ({open_rows} inconclusive)" if decided else "INCONCLUSIVE"
    return words + (f" on {devices}" if devices else "")


def tally(comparison: Comparison) -> str:
    counts = Counter(row.verdict for row in comparison.rows)
    return (
        ", ".join(f"{counts[v]} {v}" for v in BenchmarkVerdict if counts[v])
        or "No benchmark matched."
    )


def cells(row: Row) -> list[str]:
    return [
        row.verdict,
        row.label,
        *(
            "" if value is None else shown_value(row.metric, value)
            for value in (row.base, row.head)
        ),
        f"{row.ratio:.3f}" if row.ratio else "",
        f"{row.low:.3f} to {row.high:.4g}" if row.low and row.high else "",
        str(row.samples or ""),
    ]


def comparison_text(comparison: Comparison) -> str:
    lines = [headline(comparison), f"Base: {describe(comparison.base)}"]
    lines.append(f"Head: {describe(comparison.head)}")
    lines += table([_HEADINGS, *map(cells, comparison.rows)]) if comparison.rows else []
    lines += [f"{row.label}: {row.message}" for row in comparison.rows if row.message]
    for each in comparison.explanations[:_MAX_EXPLANATIONS]:
        facts = table([_FACT_HEADINGS, *each.facts]) if each.facts else []
        files = [f"Files: {' '.join(each.files)}"] if each.files else []
        lines += ["", f"Why {each.name} is worse:"]
        lines += [f"  {line}" for line in (*each.findings, *facts, *files)]
    lines += [""] if comparison.explanations else []
    return "\n".join([*lines, tally(comparison), *(f"Note: {n}" for n in comparison.notes)])


def comparison_markdown(comparison: Comparison) -> str:
    """A summary that fits a comment. If rows must be left out, the least important are."""
    lines = [f"### {code_span(headline(comparison))}", "", tally(comparison), ""]
    lines += [f"- Base: {code_span(describe(comparison.base))}"]
    lines += [f"- Head: {code_span(describe(comparison.head))}"]
    lines += [f"- Note: {code_span(note)}" for note in comparison.notes[:10]]
    for each in comparison.explanations[:_MAX_EXPLANATIONS]:
        if _size("\n".join([*lines, *(block := _markdown_explanation(each))])) < MAX_MARKDOWN / 2:
            lines += block
    lines += ["", f"| {' | '.join(_HEADINGS)} |", "|---" * len(_HEADINGS) + "|"]
    room = MAX_MARKDOWN - _size("\n".join(lines))
    for index, row in enumerate(comparison.rows):
        line = _markdown_row(row)
        if (room := room - _size(line) - 1) < 0:
            left = Counter(row.verdict for row in comparison.rows[index:])
            counts = ", ".join(f"{count} {verdict}" for verdict, count in left.items())
            lines += ["", f"{plural(left.total(), 'more row')} left out: {counts}."]
            break
        lines.append(line)
    return "\n".join(lines) + "\n"


def _markdown_explanation(explanation: Explanation) -> list[str]:
    """Quotes all text, since the code under test may have written it."""
    lines = ["", f"Why {code_span(shorten(explanation.name, 200))} is worse:", ""]
    lines += [f"- {code_span(finding)}" for finding in explanation.findings]
    if explanation.facts:
        facts = markdown_table([_FACT_HEADINGS, *explanation.facts], quoted=range(3))
        lines += ["", "<details><summary>Compiled programs</summary>", "", facts, "", "</details>"]
    return lines


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _markdown_row(row: Row) -> str:
    verdict, name, *numbers = cells(row)
    texts = [shorten(text, 200) for text in (name, row.message) if text]
    # In a table even a code span ends at a bar, and a backslash could undo its escape.
    spans = [code_span(text.replace("\\|", "\\ |")).replace("|", "\\|") for text in texts]
    verdict = f"**{verdict}**" if row.verdict.fails else verdict
    return f"| {' | '.join([verdict, ' '.join(spans), *numbers])} |"


def samples_headline(samples: Samples) -> str:
    measured = sum(bool(found.processes) for found in samples.benchmarks.values())
    devices = samples.machine.get("devices", "an unknown device")
    return f"{measured} of {plural(len(samples.benchmarks), 'benchmark')} ran on {devices}"


def samples_text(samples: Samples) -> str:
    rows = [sample_cells(name, found) for name, found in samples.benchmarks.items()]
    lines = [samples_headline(samples)]
    lines += table([("Benchmark", "Time", "Spread", ""), *rows]) if rows else []
    return "\n".join([*lines, f"Ran with {describe(samples)}"])


def sample_cells(name: str, found: Benchmark) -> list[str]:
    if found.error or not found.processes:
        word = "error" if found.is_broken else "skipped"
        return [name, word, "", shorten(found.error or found.skipped, 200)]
    times = [statistics.median(process.seconds) for process in found.processes]
    spread = f"{max(times) / min(times) - 1:.1%}" if len(times) > 1 else ""
    counters = {
        key: statistics.median(p.counters[key] for p in found.processes if key in p.counters)
        for key in found.processes[0].counters
    }
    shown = [f"compiles in {duration(seconds)}"] if (seconds := found.compile_seconds()) else []
    if found.compiled and found.compiled.programs:
        shown.append(f"peak memory {size(found.compiled.peak_memory)}")
    if found.recompilations():
        shown.append("recompiles in the timed loop")
    shown += [f"{key} {quantity(value)}" for key, value in counters.items()]
    return [name, duration(found.seconds()), spread, ", ".join(shown)]
