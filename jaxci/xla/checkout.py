"""`jaxci xla checkout` and `export`: a patched tree to work in, and its commits as new patches."""

import os
import re
from pathlib import Path

from jaxci.config.load import Config, load_config
from jaxci.errors import UsageError
from jaxci.host.cache import Cache, digest
from jaxci.host.files import replace_together, write_atomically
from jaxci.host.git import Git
from jaxci.host.listener import notify
from jaxci.host.locks import locked
from jaxci.xla.edits import Edits
from jaxci.xla_source.dependency import XlaDependency
from jaxci.xla_source.patch import Patch, parse_patch
from jaxci.xla_source.series import DEFAULT_DIRECTORY, SERIES, series_digest
from jaxci.xla_source.source import ResolvedXla, require_source
from jaxci.xla_source.trees import BASE, PATCHED, Trees, applicable

_DIFF = ("diff", "--no-renames", "--no-ext-diff", "--no-textconv", "--no-color", "-U3")


def checkout(config: Config) -> Path:
    """Makes or updates a patched clone of XLA, and returns its path, the same one each time.

    No build uses the clone unless it is named, and jaxci never removes it.
    """
    dependency = XlaDependency(config)
    source, trees = require_source(dependency), Trees(config)
    if source.tree and source.tree.parent == _checkouts(config):
        return source.tree
    base = source.unpatched_copy()
    is_plain = config.settings.xla_apply_patches is False
    series, commands = ([], ()) if is_plain else (dependency.patches, dependency.patch_cmds)
    patches = applicable(series, base, f"XLA {source.describe()}")
    name = f"{source.commit[:12] or source.kind}-{digest(str(config.root), base.name)[:8]}"
    tree, git = _checkouts(config) / name, Git(_checkouts(config) / name, config.environment)
    with locked(tree.parent, "another checkout"):
        if not tree.is_dir():
            with Cache(config.settings.cache_dir).scratch() as scratch:
                (scratch / name).mkdir()
                trees.clone(base, scratch / name)
                (scratch / name).rename(tree)
        if _setting(git, "series") != series_digest(series, commands):
            _refuse_to_lose_work(git, tree)
            git("checkout", "--quiet", "--force", "--detach", BASE)
            git("config", "jaxci.series", "")
            trees.apply(tree, patches, commands)
            git("config", "jaxci.series", series_digest(series, commands))
    git("config", "jaxci.repository", str(config.root))
    write_atomically(tree.parent / f".last-{digest(str(config.root))}", name)
    ResolvedXla(source, tree, patches, commands).announce()
    return tree


def _checkouts(config: Config) -> Path:
    return Cache(config.settings.cache_dir.resolve()).directory("xla-checkouts")


def _setting(git: Git, name: str) -> str:
    return git.attempt("config", "--local", f"jaxci.{name}").stdout.strip()


def _refuse_to_lose_work(git: Git, tree: Path) -> None:
    if _setting(git, "series") and (_new_commits(git) or git("status", "--porcelain")):
        raise UsageError(
            f"The patches have changed, and {tree} holds work that is in no patch.",
            "Save that work elsewhere, and delete the directory.",
        )


def _new_commits(git: Git) -> list[str]:
    return git("rev-list", "--reverse", "--first-parent", f"{PATCHED}..HEAD").split()


def export(config: Config) -> list[Path]:
    """Adds a patch to the series for each new commit in a checkout, and returns the new files.

    It is the checkout that the command runs in, or else the last one made for this repository.
    """
    tree = None
    if config.root.parent == _checkouts(config):  # The patches belong to the repository it is for.
        tree = config.root
        repository = Path(_setting(Git(tree, config.environment), "repository"))
        config = load_config(config.environment, repository)
    dependency = XlaDependency(config)
    last = _checkouts(config) / f".last-{digest(str(config.root))}"
    tree = tree or last.with_name(last.read_text() if last.exists() else "none")
    git, commands = Git(tree, config.environment), dependency.patch_cmds
    if not tree.is_dir() or _setting(git, "series") != series_digest(dependency.patches, commands):
        problem = "No checkout of XLA has this repository's current patches."
        raise UsageError(problem, "Run `jaxci xla checkout`, and commit your change there.")
    if (
        not (commits := _new_commits(git))
        or git.attempt("merge-base", "--is-ancestor", PATCHED, "HEAD").status
    ):
        raise UsageError(f"{tree} has no new commit on top of the patches.", "Commit there first.")
    if git("status", "--porcelain"):
        notify("changes that are not committed are left out")
    directory, edits = _patch_directory(dependency), Edits()
    numbers = [int(m[0]) for path in directory.glob("*") if (m := re.match(r"\d{4}", path.name))]
    first = max([*numbers, len(dependency.patches)]) + 1
    strip = _strip(dependency)
    patches = [_patch(git, c, directory, n, strip) for n, c in enumerate(commits, start=first)]
    for patch in patches:
        edits.write(patch.path, patch.data)
    _add_to_series(dependency, directory, [patch.path for patch in patches], edits)
    directory.mkdir(exist_ok=True)
    replace_together(edits.contents())
    git("update-ref", PATCHED, "HEAD")
    git("config", "jaxci.series", series_digest([*dependency.patches, *patches], commands))
    return [patch.path for patch in patches]


def _pin_lists_patches(dependency: XlaDependency) -> bool:
    live = dependency.live
    return not dependency.directory and bool(live and live.commit and not live.call.file.repository)


def _patch_directory(dependency: XlaDependency) -> Path:
    if (live := dependency.live) and _pin_lists_patches(dependency):
        return (live.patches[-1][0] if live.patches else live.call.file.path).parent
    return dependency.directory or dependency.config.root / DEFAULT_DIRECTORY


def _strip(dependency: XlaDependency) -> int:
    live = dependency.live
    return (
        live.strip
        if live and _pin_lists_patches(dependency) and (live.patch_list or live.strip)
        else 1
    )


def _patch(git: Git, commit: str, directory: Path, number: int, strip: int) -> Patch:
    # A link, a submodule, or an empty file.
    if re.search(r" 1[26]0000 | e69de29\w* A", git("diff", "--raw", f"{commit}^", commit)):
        problem = f"{commit[:12]} adds an empty file or a link, which a patch for Bazel cannot."
        raise UsageError(problem, "Amend the commit.")
    message = git("log", "-1", "--format=%B", commit).strip()
    words = re.findall(r"[a-z0-9]+", message.partition("\n")[0].lower())
    path = directory / f"{number:04}-{'-'.join(words)[:50].strip('-') or 'change'}.patch"
    # A line of the message must not pass for a part of the diff.
    header = re.sub(r"^(?=--- |\+\+\+ |@@|diff )", " ", message, flags=re.MULTILINE)
    prefixes = (f"--src-prefix={'a/' * strip}", f"--dst-prefix={'b/' * strip}")
    output = git.directory / ".git" / "jaxci.diff"  # Read as text, its bytes could change.
    git(*_DIFF, *prefixes, f"--output={output}", f"{commit}^", commit)
    return parse_patch(path, f"{header}\n\n".encode() + output.read_bytes(), strip)


def _add_to_series(
    dependency: XlaDependency, directory: Path, paths: list[Path], edits: Edits
) -> None:
    if (live := dependency.live) and _pin_lists_patches(dependency):
        edits.list_patches(live, [_label(path, dependency.config.root) for path in paths])
    elif (directory / SERIES).exists():
        edits.change_series(directory / SERIES, [], [path.name for path in paths])
    else:
        listed = [*(p.path for p in dependency.patches if p.path.parent == directory), *paths]
        edits.write(directory / SERIES, "".join(f"{path.name}\n" for path in listed).encode())


def _label(path: Path, root: Path) -> str:
    folders = [folder for folder in path.parents if folder.is_relative_to(root)]
    packages = [f for f in folders if any((f / n).is_file() for n in ("BUILD", "BUILD.bazel"))]
    package = packages[0] if packages else root
    return f"//{os.path.relpath(package, root).removeprefix('.')}:{path.relative_to(package)}"
