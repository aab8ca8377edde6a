"""What a night and the jaxci that runs one of its steps tell each other.

The night starts it as `jaxci --night-step=DIRECTORY ARG...`, and never looks at the arguments.
The step takes the night's files as defaults for its options, and notes where its results went.
"""

import os
from pathlib import Path
from typing import Any

from jaxci.host.files import write_atomically
from jaxci.results.locations import WRITING_COMMANDS
from jaxci.workflows.nightly import state


def defaults_for(step: Path) -> dict[str, Any]:
    """The options' defaults, nested by command and subcommand."""
    defaults: dict[str, Any] = {}
    for command in WRITING_COMMANDS:
        options = defaults
        for word in command:
            options = options.setdefault(word, {})
        options["results_dir"] = step
    defaults["suite"] |= {
        "default_golden": state.golden_list(step.parent, step.name),
        "passing": step / "passing.txt",
        "failing": step / "failing.txt",
    }
    return defaults


def note_results(step: Path, results: Path) -> None:
    write_atomically(_note(step), bytes(results.absolute()))


def take_results(step: Path) -> Path | None:
    """The results directory that the step used, if it got as far as using one."""
    if not (note := _note(step)).exists():
        return None
    results = Path(os.fsdecode(note.read_bytes()))
    note.unlink()
    return results


def _note(step: Path) -> Path:
    return step / ".results-directory"
