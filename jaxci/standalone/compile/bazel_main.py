"""The main function of a `compile_test`, which `jaxci compile` also starts as its worker."""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn
from xml.etree import ElementTree

from ..bench.units import size
from . import driver, worker
from .driver import Compilation, State
from .targets import BadTarget, Target, parse_targets

_SKIPS = (State.SKIPPED, State.NEEDS_GPU)


def main(files: list[str], gpus: str, budget: "int | None") -> NoReturn:
    """`files` are relative to the runfiles, and start with their repository's name."""
    runfiles = Path(os.environ["RUNFILES_DIR"])
    paths = {name.partition("/")[2]: runfiles / name for name in files}
    if sys.argv[1:2] == ["work"]:
        worker.main(sys.argv[2], sys.argv[3], budget)
    if sys.argv[1:2] == ["list"]:
        print(json.dumps({title: str(path) for title, path in paths.items()}))
        sys.exit()
    try:
        sys.exit(_test(paths, parse_targets(gpus, Path())))
    except (BadTarget, driver.UnusableCompiler) as error:
        sys.exit(" ".join(error.args))


def _test(paths: dict[str, Path], targets: list[Target]) -> "str | None":
    """Returns why the test fails, if it does."""
    suite, problems = ElementTree.Element("testsuite", name="compile"), []
    for target in targets:
        states = []
        for title, path in paths.items():
            found = _compile(path, title, target)
            states += [each.state for each in found]
            problems += [] if found else [f"{title} has no program"]
            for each in found:
                name = f"{title}::{each.name} compiles for {target.label}"
                _report(suite, name, each)
                if each.state not in (State.COMPILED, *_allowed_skips()):
                    problems.append(f"{name}: {each.message}")
        if set(states) <= set(_SKIPS):
            problems.append(f"nothing was compiled for {target.label}")
    if xml := os.environ.get("XML_OUTPUT_FILE"):
        ElementTree.ElementTree(suite).write(xml, encoding="utf-8")
    print("Nothing ran on a GPU, and nothing was autotuned.")
    return "\n".join(problems) or None


def _allowed_skips() -> tuple[State, ...]:
    return _SKIPS if "needs-gpu" in os.environ.get("JAXCI_ALLOW", "") else (State.SKIPPED,)


def _compile(path: Path, title: str, target: Target) -> list[Compilation]:
    command = [sys.executable, sys.argv[0], "work"]
    # The rule's launcher may have put the dependencies on sys.path alone.
    environment = {**os.environ, "PYTHONPATH": ":".join(sys.path)}
    compiler = driver.FileCompiler(command, environment, Path(), driver.TIMEOUT, None)
    scratch = Path(os.environ["TEST_TMPDIR"], target.key, title)
    return list(compiler.run(driver.Task(str(path), title, target), scratch))


def _report(suite: ElementTree.Element, name: str, result: Compilation) -> None:
    case = ElementTree.SubElement(suite, "testcase", name=name, time=f"{result.seconds:.3f}")
    print(f"{name}: {result.message}")
    if result.state in _SKIPS:
        ElementTree.SubElement(case, "skipped", message=_printable(result.message))
    elif result.state is not State.COMPILED:
        failure = ElementTree.SubElement(case, "failure", message=_printable(result.message))
        failure.text = _printable(result.detail)
        print(result.detail)
    if result.figures and (outputs := os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR")):
        print(f"  peak memory {size(result.figures['peak_bytes'])}")
        (kept := Path(outputs, name.replace("/", "_")[-200:])).mkdir(exist_ok=True)
        (kept / "figures.json").write_text(json.dumps(result.figures))
        for file in (driver.HLO, driver.PTX):
            shutil.copy(result.directory / file, kept)


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)
