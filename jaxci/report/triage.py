"""Renders the output of `jaxci triage`: failures grouped by cause."""

from collections.abc import Sequence
from pathlib import Path

from click import style

from jaxci.report import wording
from jaxci.results.run import Run
from jaxci.results.triage import Group
from jaxci.text import plural, printable

_MAX_MEMBERS = 20


def listing(run: Run, groups: Sequence[Group], directory: Path) -> str:
    total = sum(group.count for group in groups)
    lines = [
        style(printable(wording.headline(run)), bold=True),
        f"{plural(total, 'failure')} in {plural(len(groups), 'group')}",
    ]
    for group in groups:
        lines += ["", style(f"{group.count:>6}  ", bold=True) + _title(group)]
        for member in group.members[:_MAX_MEMBERS]:
            lines.append(f"        {member.count:>6}  {_title(member, within=group)}")
        if len(group.members) > _MAX_MEMBERS:
            lines.append(
                f"                and {len(group.members) - _MAX_MEMBERS} more; see --json"
            )
        example = group.example
        files = {"log": example.log, "hlo": example.hlo}
        facts = {"example": example.id, **{k: directory / v for k, v in files.items() if v}}
        for name, value in {**facts, "rerun": example.rerun}.items():
            lines.append(f"        {name + ':':<9}{printable(str(value))}")
    return "\n".join(lines)


def _title(group: Group, within: Group | None = None) -> str:
    words = [printable(group.cause)]
    if group.new and not (within and within.new):
        words.insert(0, style("NEW", fg="red"))
    if group.regressions:
        words.append(style(f"({plural(group.regressions, 'regression')})", fg="red"))
    if group.label and not (within and within.label):
        words.append(style(printable(f"[{group.label}] {group.link}".strip()), fg="cyan"))
    return " ".join(words)
