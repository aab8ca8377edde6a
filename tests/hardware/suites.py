"""Running `jaxci suite` in a check."""

import shutil
from collections import Counter

from hardware.commands import jaxci
from hardware.layout import ROOT
from support.workspaces import Results

_MAX_LOGS = 10


def run_suite(run, *arguments, status=0, **variables):
    """Whatever went wrong in any attempt goes into the report."""
    directory = run.directory / "results"
    process = run(jaxci("suite", *arguments, f"--logdir={directory}"), None, **variables)
    assert (directory / "results.json").exists(), f"exit {process.status} and no results"
    results = Results(directory)
    tally = Counter(results.outcomes.values())
    run.notes.append("its tests: " + ", ".join(f"{k} {count}" for k, count in tally.items()))
    attempts = [(id, each) for id, test in results.tests.items() for each in test["attempts"]]
    for id, attempt in [pair for pair in attempts if pair[1]["outcome"] != "passed"][:_MAX_LOGS]:
        excuse = f" ({attempt['interference']})" if attempt.get("interference") else ""
        run.notes.append(f"{id} {attempt['outcome']}{excuse}: {attempt.get('message', '')}")
        if attempt.get("log"):
            run.logs.append(directory / attempt["log"])
    assert process.status == status
    return results


def copy_acceptance_tests(run):
    shutil.copytree(ROOT / "tests/accelerator", run.directory, dirs_exist_ok=True)


def assert_all_passed(results, device, files):
    assert set(results.outcomes.values()) == {"passed"}
    computed = [
        id for id in results.tests if device.backend in results.last(id).get("backends", ())
    ]
    assert {id.partition("::")[0] for id in computed} == set(files)
    assert {tuple(results.last(id)["devices"]) for id in results.tests} == {(device.id,)}


def interferences(results):
    attempts = [attempt for test in results.tests.values() for attempt in test["attempts"]]
    return [attempt["interference"] for attempt in attempts if attempt.get("interference")]
