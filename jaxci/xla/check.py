"""`jaxci xla show` and `check`: the pins, whether they agree, and whether the patches apply."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from jaxci.config.load import Config
from jaxci.errors import RemoteError, UsageError
from jaxci.host.listener import notify
from jaxci.results.exit_codes import Exit
from jaxci.text import plural, printable
from jaxci.xla_source.dependency import XlaDependency
from jaxci.xla_source.pins import HEADERS, Pin
from jaxci.xla_source.series import PatchCheck, PatchState, try_series
from jaxci.xla_source.source import choose_source, is_xla, require_source


class ShownPin(Struct):
    place: str
    form: str
    live: bool
    commit: str
    sha256: str
    other: str  # What it pins, if that is not a commit.
    patches: list[str]
    origin: str = ""  # The external repository that decides the commit.


class ShownPatch(Struct):
    patch: str
    state: str = ""
    conflict: str = ""


class Findings(Struct):
    pins: list[ShownPin]
    source: str = ""
    patches_applied: bool = False
    patches: list[ShownPatch] = []
    problems: list[str] = []
    warnings: list[str] = []
    format: int = 1

    @property
    def passed(self) -> bool:
        return not self.problems and all(p.state in ("", PatchState.APPLIES) for p in self.patches)

    def text(self) -> str:
        lines = [
            f"{'live' if p.live else 'dormant':<8}{p.commit or p.other}  {p.place} ({p.form}"
            + (f", {plural(len(p.patches), 'patch', 'patches')})" if p.patches else ")")
            + (f", from {p.origin}" if p.origin else "")
            for p in self.pins
        ]
        if self.source:
            lines.append(f"Source: {self.source}")
        if self.patches and not self.patches[0].state:
            verb = "applies" if self.patches_applied else "leaves out"
            lines.append(f"A build {verb} these patches; `jaxci xla check` tries them:")
        lines += patch_lines(self.patches)
        lines += [f"warning: {warning}" for warning in self.warnings]
        lines += [f"error: {problem}" for problem in (*self.problems, *self._patch_errors())]
        return printable("\n".join(lines))

    def _patch_errors(self) -> Iterator[str]:
        if stale := sum(patch.state not in ("", PatchState.APPLIES) for patch in self.patches):
            yield (
                f"{plural(stale, 'patch', 'patches')} would not apply to this XLA. "
                "`jaxci xla bump COMMIT` deletes those that are already upstream, "
                "and its --drop PATCH any that conflict."
            )


def patch_lines(patches: Sequence[ShownPatch]) -> list[str]:
    return [
        f"  {p.state:<{18 if p.state else 0}}{p.patch}{': ' if p.conflict else ''}{p.conflict}"
        for p in patches
    ]


def shown_patches(checks: Sequence[PatchCheck], dependency: XlaDependency) -> list[ShownPatch]:
    return [ShownPatch(dependency.shown(c.patch.path), c.state, c.conflict) for c in checks]


class CheckResult(NamedTuple):
    findings: Findings
    exit_code: Exit


def show(config: Config, flags: Sequence[str]) -> Findings:
    dependency = XlaDependency(config, flags)
    findings = _pins(dependency)
    findings.warnings = [str(pin.unread) for pin in dependency.pins if pin.unread]
    if dependency.live and dependency.live.unread:
        return findings
    if source := choose_source(dependency):
        findings.source, findings.patches_applied = source.describe(), source.wants_patches
    findings.patches = [ShownPatch(dependency.shown(p.path)) for p in dependency.patches]
    return findings


def check(config: Config, flags: Sequence[str], pins_only: bool) -> CheckResult:
    dependency = XlaDependency(config, flags)
    findings = _pins(dependency)
    findings.problems = list(_disagreements([pin for pin in dependency.pins if pin.commit]))
    findings.warnings = list(_warnings(dependency))
    status = Exit.SUCCESS
    try:
        for pin in dependency.pins:
            if pin.unread:
                raise pin.unread
        if not pins_only:
            _check_patches(dependency, findings)
    except RemoteError as error:
        findings.warnings.append("the patches were not tried")
        notify(f"error: {error}")
        status = Exit.REMOTE
    # Pins that disagree are a failure whether or not the source could be fetched.
    return CheckResult(findings, status if findings.passed else Exit.TESTS_FAILED)


def _check_patches(dependency: XlaDependency, findings: Findings) -> None:
    if not dependency.patches:
        findings.warnings.append("there are no patches to try")
        return
    source = require_source(dependency)
    checks = try_series(dependency.patches, source.touched_files())
    findings.source, findings.patches_applied = source.describe(), source.wants_patches
    findings.patches = shown_patches(checks, dependency)
    if source.tree and dependency.live and dependency.live.commit not in ("", source.commit):
        advice = f"JAXCI_XLA_COMMIT={dependency.live.commit} tries the pinned commit of that tree"
        findings.warnings.append(f"the tree is not at the pin; {advice}")


def _pins(dependency: XlaDependency) -> Findings:
    root = dependency.config.root
    if not (dependency.pins or dependency.config.settings.names_xla or is_xla(root)):
        raise UsageError(
            f"{root} has no pin of XLA in its WORKSPACE, its MODULE.bazel or what they load.",
            "Run this in a repository that depends on @xla, or name one with JAXCI_JAX_GIT_DIR.",
        )
    return Findings([_shown(pin, dependency) for pin in dependency.pins])


def _shown(pin: Pin, dependency: XlaDependency) -> ShownPin:
    other = f"FFI headers of jaxlib {dependency.jaxlib}" if pin.form == HEADERS else pin.path or ""
    other = "not known" if pin.unread else str(other)
    patches = [dependency.shown(path) for path, _ in pin.patches]
    place = str(pin.place)
    return ShownPin(place, pin.form, pin.live, pin.commit, pin.sha256, other, patches, pin.origin)


def _disagreements(pins: Sequence[Pin]) -> Iterator[str]:
    for index, pin in enumerate(pins[1:], start=1):
        if pin.commit != pins[0].commit:
            both = f"{pins[0].place} has {pins[0].commit}, and {pin.place} has {pin.commit}"
            yield f"the pins disagree: {both}. `jaxci xla bump COMMIT` sets them all."
            continue
        for other in pins[:index]:
            same_archive = set(pin.urls) & set(other.urls) or not (pin.urls and other.urls)
            if same_archive and len({pin.sha256, other.sha256} - {""}) > 1:
                yield f"the pins disagree: {other.place} and {pin.place} have different checksums."


def _warnings(dependency: XlaDependency) -> Iterator[str]:
    live = dependency.live
    if not live:
        if dependency.pins:
            yield "no pin is live with this Bazel and its rc files"
        return
    for pin in dependency.pins:
        lacking = {path for path, _ in live.patches} - {path for path, _ in pin.patches}
        if lacking and pin.commit and pin.form != "XLA_COMMIT":
            names = ", ".join(sorted(path.name for path in lacking))
            yield f"the dormant pin in {pin.place} lacks the live pin's patches: {names}"
    if live.patch_command and not live.runs_gnu_patch:
        yield f"this pin has Bazel run {live.patch_command[0]}, which jaxci does not"
    if live.patch_cmds != ():
        yield "the pin's patch_cmds need the whole source; `jaxci xla checkout` runs them"
