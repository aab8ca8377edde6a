"""How the Python files and compiler modules that a user names are titled and started."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from jaxci.config.load import Config

INSTALLED = ".jaxci-installed"  # In a side's tree, for what was built from it.
MAX_MODULE_BYTES = 1 << 30


def titles_of(paths: Sequence[Path], root: Path) -> dict[Path, str]:
    """Each file's name in reports: its path in the repository, or else its base name.

    Files that would share a title get their full paths.
    """
    short = {p: str(p.relative_to(root)) if p.is_relative_to(root) else p.name for p in paths}
    uses = Counter(short.values())
    return {path: title if uses[title] == 1 else str(path) for path, title in short.items()}


def environment_for_files(config: Config, also: Sequence[Path] = ()) -> dict[str, str]:
    """The environment, with the project's modules and then `also` first on PYTHONPATH."""
    folders = [config.root / name for name in (*config.project.bench.python_path, INSTALLED)]
    paths = [str(folder) for folder in (*folders, *also) if folder.is_dir()]
    paths.append(config.environment.get("PYTHONPATH", ""))
    return {**config.environment, "PYTHONPATH": ":".join(filter(None, paths))}
