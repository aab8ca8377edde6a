"""The HTML report of a huge run: writing it beside results.json, and using it in Chromium."""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from bench.harness.timing import medians, row
from jaxci import model
from jaxci.config.project import Project
from jaxci.devices.vendors.simulated import simulated
from jaxci.report.files import results_json
from jaxci.report.html.file import write_page
from jaxci.report.html.run import Stored, run_page
from jaxci.results.run import Run

SMALL, LARGE = 350, 35_000
DRAWN = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def run_of(count: int) -> Run:
    """A tenth of its tests fail, for 50 causes."""
    run = Run(model.Context("suite", "0", 1.0, simulated([f"sim-{n}" for n in range(4)])))
    for n in range(count):
        outcome = model.Outcome.PASSED if n % 10 else model.Outcome.FAILED
        said = "" if n % 10 else f"Error{n % 500}: not implemented"
        attempt = model.Attempt(
            outcome, 0.2, 1 + n / 20, said, said * 50, devices=(f"sim-{n % 4}",)
        )
        file = f"tests/file{n // 1000}_test.py"
        run.apply(model.AttemptFinished(f"{file}::SomeTest::test_an_operation{n}", file, attempt))
    return run


def main(directory: Path) -> None:
    runs = {count: run_of(count) for count in (SMALL, LARGE)}

    def write(count: int) -> None:
        page = run_page(Stored(runs[count], directory), Project())
        write_page(page, directory / f"{count}.html", directory)

    write(SMALL)
    times = medians(
        {"json": lambda: list(results_json(runs[LARGE])), "html": lambda: write(LARGE)}, 5
    )
    row("results.json", times["json"], times["json"])
    size = (directory / f"{LARGE}.html").stat().st_size
    row(f"report.html, {size / 2**20:.1f} MiB", times["html"], times["json"])
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def use(count: int) -> None:
            page.goto((directory / f"{count}.html").as_uri())
            page.fill("#search", "operation34")
            page.evaluate(DRAWN)

        times = medians({"small": lambda: use(SMALL), "large": lambda: use(LARGE)}, 9)
    row(f"open and search {SMALL} tests", times["small"], times["small"])
    row(f"open and search {LARGE} tests", times["large"], times["small"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
