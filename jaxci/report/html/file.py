"""Writes an HTML report, without overwriting a file that jaxci did not write."""

import os
from pathlib import Path

from jaxci.host.files import atomic_writer
from jaxci.host.listener import notify
from jaxci.report.html.document import Page, is_page, render
from jaxci.results.directory import PAGE, ResultsDirectory


def is_foreign(path: Path) -> bool:
    return os.path.lexists(path) and not (path.is_file() and is_page(path))


def write_page(page: Page, path: Path, directory: Path, cache: Path | None = None) -> None:
    with atomic_writer(path) as file:
        to_results = os.path.relpath(directory.resolve(), path.resolve().parent)
        file.writelines(render(page, to_results, cache))


def add_page(results: ResultsDirectory, page: Page, cache: Path | None = None) -> None:
    """Writes `report.html`, or only warns if another tool has written a file of that name."""
    path = results.path / PAGE
    if is_foreign(path):
        notify(f"warning: {path} is not jaxci's; `jaxci report --output FILE` writes the report")
    else:
        results.note(PAGE)
        write_page(page, path, results.path, cache)
