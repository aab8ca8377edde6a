"""Real workers meet random mixes of faults, and the exit code must be a simple model's.

FAULT_MIXES=N tries N seeds of each kind in place of a few.
"""

import os
import random
from typing import NamedTuple
from xml.etree import ElementTree

import pytest

from support.plugins import FRAGILE_BACKEND

PRELUDE = """
import os, signal, pytest

def once(name):
    is_first = not os.path.exists(name)
    open(name, "w").close()
    return is_first
"""
# A test's body, and what it comes to: a pass, a failure, a skip, or nothing at all.
BEHAVIOURS = {
    "passes": ("pass", "pass"),
    "fails": ("assert 0", "failure"),
    "skips": ("pytest.skip()", "skip"),
    "aborts": ("os.abort()", "failure"),
    "exits": ("os._exit(0)", "failure"),
    "killed_once": ("once(NAME) and os.kill(os.getpid(), signal.SIGKILL)", "pass"),
    "killed_always": ("os.kill(os.getpid(), signal.SIGKILL)", "failure"),
    "deselected": ("pass", "nothing"),
    "dropped": ("pass", "nothing"),
    "deleted": (None, "nothing"),
}
ON_A_PLUGIN = {
    "computes": ("import jax; jax.numpy.ones(2).sum()", "pass"),
    "strays": ("import jax; jax.jit(abs)(jax.device_put(1, jax.devices('cpu')[0]))", "skip"),
}
DROPS = """
def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if "dropped" not in item.name]
"""
VARIES = "with open('imports', 'a') as f: turn = f.write('x') and f.tell()\n"
VARIES += "@pytest.mark.parametrize('n', [turn], ids=['n'])\ndef test_varies(n): pass\n"


class Case(NamedTuple):
    file: str
    name: str
    behaviour: str
    is_listed: bool
    is_typed: bool  # Whether the command line selects it.


class Mix(NamedTuple):
    cases: list[Case]
    has_list: bool
    moved_file: str | None  # Its tests are followed, so it must change no exit code.
    import_is_killed_once: bool
    hook_fails_session: bool
    parameters_vary: bool
    backend_fate: str
    options: list[str]
    is_resumed: bool


def draw(chance, with_jax):
    kinds = [*BEHAVIOURS, *["passes"] * 5, *([*ON_A_PLUGIN] * 4 if with_jax else ())]
    cases = []
    for number in range(chance.randint(1, 5)):
        behaviour, is_typed = chance.choice(kinds), chance.random() < 0.85
        passes = (BEHAVIOURS | ON_A_PLUGIN)[behaviour][1] == "pass"
        name = f"test_{behaviour}_{number}{'' if is_typed else '_unasked'}"
        is_listed = chance.random() < (0.8 if passes else 0.25)
        cases.append(Case(f"t/{chance.choice('ab')}_test.py", name, behaviour, is_listed, is_typed))
    varies = chance.random() < 0.1 and not with_jax
    return Mix(
        cases,
        has_list=chance.random() < 0.7,
        moved_file=cases[0].file if chance.random() < 0.1 else None,
        import_is_killed_once=chance.random() < 0.3,
        hook_fails_session=chance.random() < 0.12,
        parameters_vary=varies,
        backend_fate=chance.choice(["ok", "ok raise ok", "ok abort ok", "ok raise", "ok abort"]),
        options=[
            f"-j{chance.randint(1, 3)}",
            "--isolate" if varies else chance.choice(["--isolate", "--keep-order", "--keep-hlo"]),
        ],
        is_resumed=chance.random() < 0.3,
    )


def model(mix):
    """The right exit code."""
    cases = [case for case in mix.cases if case.is_typed]
    ends = {case: (BEHAVIOURS | ON_A_PLUGIN)[case.behaviour][1] for case in cases}
    if mix.parameters_vary:
        return 2
    if mix.backend_fate[-2:] != "ok" and any(case.behaviour in ON_A_PLUGIN for case in cases):
        return 36
    if mix.has_list:
        is_red = any(case.is_listed and ends[case] != "pass" for case in cases)
    else:
        is_red = "failure" in ends.values()
    has_run_a_test = any(end != "nothing" for end in ends.values())
    if is_red or (mix.hook_fails_session and has_run_a_test):
        return 3
    return 0 if "pass" in ends.values() else 4


def set_up(suite, mix):
    sources = dict.fromkeys({case.file for case in mix.cases}, PRELUDE)
    if mix.import_is_killed_once:
        sources[mix.cases[-1].file] += "once('import') and os.kill(os.getpid(), signal.SIGKILL)\n"
    for case in mix.cases:
        if body := (BEHAVIOURS | ON_A_PLUGIN)[case.behaviour][0]:
            sources[case.file] += f"def {case.name}(): {body.replace('NAME', repr(case.name))}\n"
    if mix.parameters_vary:
        sources["t/v_test.py"] = PRELUDE + VARIES
    for file, source in sources.items():
        suite.write(
            file.replace("_test", "_moved_test") if file == mix.moved_file else file, source
        )
    hook = (
        "def pytest_sessionfinish(session): session.exitstatus = 1"
        if mix.hook_fails_session
        else ""
    )
    suite.write("t/conftest.py", DROPS + hook)
    lines = [f"{case.file}::{case.name}" for case in mix.cases if case.is_listed]
    suite.write("golden.txt", "\n".join(["# jaxci: format=1 backend=any", *lines]))
    suite.write("fate", mix.backend_fate)


def check(suite, mix, *backend):
    set_up(suite, mix)
    golden = ["--expected=golden.txt"] if mix.has_list else []
    arguments = ["t", "-k", "not unasked", *golden, *mix.options, *backend]
    hidden = [
        f"--deselect={c.file.replace('_test', moved)}::{c.name}"
        for c in mix.cases
        for moved in ("_test", "_moved_test")
        if c.behaviour == "deselected"
    ]
    variables = {"PYTEST_ADDOPTS": " ".join(hidden), "PYTHONPATH": suite.root / "site"}
    print(mix)
    status = model(mix)
    suite.run(*arguments, status=status, **variables)
    if mix.is_resumed and status in (0, 3, 4):
        suite.write("fate", "ok")
        suite.run(*arguments, "--resume", status=status, **variables)
    report = ElementTree.parse(suite.results / "junit.xml").getroot()
    assert (report.get("failures") == report.get("errors") == "0") == (status == 0)


@pytest.mark.parametrize("seed", range(int(os.environ.get("FAULT_MIXES", 20))))
def test_without_jax(suite, seed):
    check(suite, draw(random.Random(seed), with_jax=False))


@pytest.mark.parametrize("seed", range(int(os.environ.get("FAULT_MIXES", 4))))
def test_on_a_plugin(jax_suite, seed):
    jax_suite.write("site/jax_plugins/ext.py", FRAGILE_BACKEND)
    check(jax_suite, draw(random.Random(seed), with_jax=True), "--platform=ext")
