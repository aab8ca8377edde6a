"""The words and tables for a run of `jaxci compile`, whose programs compile and do not "pass"."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from jaxci.figures import MEMORY_PARTS, Figures
from jaxci.model import Outcome, ProgramCompiled
from jaxci.report.tables import markdown_table, table
from jaxci.results.run import Run, TestResult
from jaxci.results.verdict import Verdict, judge
from jaxci.standalone.bench.units import size
from jaxci.text import code_span, plural, printable, shorten

COMPILED, NEEDS_GPU = "compiled", "needs a GPU"
_HEADINGS = ("Program", "Outcome", "Peak memory", "Compile time")
_MAX_DESCRIBED = 500


class DescribedProgram(NamedTuple):
    cells: tuple[str, ...]  # Under `_HEADINGS`.
    facts: dict[str, str]
    changes: list[str]
    files: dict[str, str]
    is_red: bool


def word_for(result: TestResult) -> str:
    if result.last.off_device:
        return NEEDS_GPU
    return COMPILED if result.outcome is Outcome.PASSED else result.outcome.words


def headline(run: Run) -> str:
    assert run.compilation
    verdict, gpus = judge(run), ", ".join(run.compilation.gpus.values())
    words = Counter(map(word_for, run.results()))
    if verdict is Verdict.PASSED:
        left_out = words[NEEDS_GPU]
        return f"COMPILED for {gpus}" + (
            f", but for {left_out} that need a GPU" if left_out else ""
        )
    if verdict is Verdict.MACHINE and words[NEEDS_GPU] and len(run.problems) == 1:
        return f"NOT ALL COMPILED for {gpus}: {words[NEEDS_GPU]} cannot be without a GPU"
    word = "NOTHING COMPILED" if verdict is Verdict.NOTHING_RAN else verdict.replace("_", " ")
    return f"{word.upper()} {'for' if verdict is Verdict.NOTHING_RAN else 'compiling for'} {gpus}"


def tally(run: Run) -> str:
    words = Counter({COMPILED: 0})
    words.update(map(word_for, run.results()))
    counts = ", ".join(f"{count} {word}" for word, count in words.items())
    return f"{plural(words.total(), 'compilation')}: {counts}"


def evidence(run: Run) -> str:
    found = Counter(each.figures.architecture for each in run.programs.values())
    parts = [f"XLA:GPU made {plural(count, 'executable')} for {sm}" for sm, count in found.items()]
    parts.append("nothing ran on a GPU, and nothing was autotuned")
    if run.compilation and run.compilation.base:
        compared = sum(bool(each.base) for each in run.programs.values())
        parts.append(f"{compared} compared with {run.compilation.base}")
    return "; ".join(parts)


def described(run: Run) -> list[DescribedProgram]:
    """The programs that have figures: the red ones first, and then those that changed."""
    found = [_describe(r, run.programs[r.id]) for r in run.results() if r.id in run.programs]
    return sorted(found, key=lambda each: (not each.is_red, not each.changes))[:_MAX_DESCRIBED]


def _describe(result: TestResult, program: ProgramCompiled) -> DescribedProgram:
    figures, base = program.figures, program.base
    memory = f"{size(figures.peak_bytes)} of {size(figures.limit_bytes)}"
    cells = (result.id, word_for(result), memory, f"{figures.compile_seconds:.2f} s")
    files = {
        "optimised HLO": figures.hlo,
        "PTX": figures.ptx,
        "base's HLO": base.hlo if base else "",
    }
    facts = {name: text for name, text in _facts(figures) if text}
    files = {title: name for title, name in files.items() if name}
    return DescribedProgram(cells, facts, program.changes, files, result.outcome.is_failure)


def _facts(figures: Figures) -> Iterator[tuple[str, str]]:
    parts = {part: getattr(figures, field) for part, field in MEMORY_PARTS.items()}
    yield "memory", ", ".join(f"{name} {size(count)}" for name, count in parts.items())
    yield "largest", ", ".join(f"{b.source} {size(b.bytes)}" for b in figures.largest_buffers[:3])
    yield "library calls", ", ".join(f"{n} x {name}" for name, n in figures.library_calls.items())
    collectives = figures.collectives.items()
    yield "collectives", ", ".join(f"{c.count} x {n} ({size(c.bytes)})" for n, c in collectives)


def text_lines(run: Run) -> list[str]:
    programs = described(run)
    heading, *rows = table([_HEADINGS, *(each.cells for each in programs)])
    lines = ["", heading]
    for row, program in zip(rows, programs, strict=True):
        below = [f"{name}: {text}" for name, text in program.facts.items()]
        below += [f"since the base: {change}" for change in program.changes]
        lines += [row, *(f"    {shorten(printable(text), 300)}" for text in below)]
    if left_out := len(run.programs) - len(programs):
        lines.append(f"{left_out} more are in results.json.")
    return [*lines, ""]


def markdown(run: Run, room: int) -> str:
    """A table of at most about `room` bytes. All its text is quoted, as the programs' own."""
    rows: list[tuple[str, ...]] = [(*_HEADINGS, "Library calls", "Collectives")]
    changes: list[str] = []
    for program in described(run):
        calls = (program.facts.get(name, "none") for name in ("library calls", "collectives"))
        row = tuple(shorten(cell, 300) for cell in (*program.cells, *calls))
        own = [f"- {code_span(row[0])}: {code_span(shorten(c, 300))}" for c in program.changes[:10]]
        room -= len(
            "\n".join([markdown_table([row, row], range(6)), *own]).encode(errors="replace")
        )
        if room < 0:
            break
        rows.append(row)
        changes += own
    blocks = ["Since the base:", "\n".join(changes)] if changes else []
    blocks.append(markdown_table(rows, quoted=range(6)))
    if left_out := len(run.programs) - len(rows) + 1:
        blocks.append(f"{left_out} more are in `results.json`.")
    return "\n\n".join(blocks)
