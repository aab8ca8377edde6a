"""Helpers for the tests that run in a copy of this repository."""

from support.workspaces import Results

ATOMICS = "//tests/accelerator:atomics_test"


def cpu_job(run, *arguments, **options):
    process = run("ci/run_bazel_test_cpu.sh", *arguments, **options)
    return Results(run.cwd / "test-artifacts", process)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
