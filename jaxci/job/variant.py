"""Turns a `Variant` into what a job needs: a checked-out tree, a `Config` and an interpreter."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.bazel.flags import shown
from jaxci.config import values
from jaxci.config.load import Config, load_config
from jaxci.errors import UsageError
from jaxci.host.cache import Cache
from jaxci.host.listener import notify
from jaxci.host.process import capture
from jaxci.host.worktree import Repository
from jaxci.job.interpreter import choose_python, jax_with_extra
from jaxci.model import Accelerator
from jaxci.results.directory import ResultsDirectory
from jaxci.results.envelope import Variant
from jaxci.results.locations import DEFAULT_RESULTS
from jaxci.toolchain.jax_releases import is_nightly, with_nightly_index
from jaxci.toolchain.uv import run_uv

_PRINT_SITE = "import site; print(*site.getsitepackages(), sep=chr(10))"


class Source(NamedTuple):
    """The code of a variant: a commit's hash, and the uncommitted files that go on top of it."""

    commit: str
    changes: tuple[str, ...] = ()


def require_valid(name: str, value: object, parse: Callable[[str], object]) -> None:
    """Checks an optional field of a request with the parser of its flag."""
    try:
        if value is not None:
            parse(str(value))
    except ValueError as expected:
        raise UsageError(f"{name} is {value!r}, which is not {expected}.", "Correct it.") from None


def check_variant(variant: Variant) -> None:
    require_valid("jax", variant.jax, values.release)
    require_valid("xla", variant.xla, values.revision)
    if wrong := [name for name in variant.environment if not name.isidentifier()]:
        raise UsageError(f"{wrong[0]!r} is not the name of a variable.", "Correct it.")


def check_variant_for_targets(variant: Variant) -> None:
    """Refuses a jax or a Python, which Bazel targets would ignore."""
    if variant.jax or variant.python:
        raise UsageError(
            "A Bazel target brings its own Python and jax, so another would not reach it.",
            "Name Python files, or compare two commits whose lock files differ.",
        )


def find_source(config: Config, repository: Repository, variant: Variant, results: Path) -> Source:
    """The variant's commit, or else the work tree without the files that jaxci wrote there."""
    if variant.commit:
        return Source(repository.commit(variant.commit))
    generated = [
        *ResultsDirectory(results.resolve()).files(),
        config.root / DEFAULT_RESULTS,
        config.settings.cache_dir,
    ]
    return Source(repository.commit("HEAD"), tuple(repository.changes(generated)))


def check_out(
    config: Config, repository: Repository, variant: Variant, source: Source, tree: Path
) -> Config:
    """Copies the source to `tree`. Returns the configuration for running the variant there."""
    repository.copy_to(tree, source.commit, source.changes)
    root = tree / config.root.relative_to(repository.top)
    cwd = tree / config.cwd.resolve().relative_to(repository.top)
    root.mkdir(parents=True, exist_ok=True)
    environment = {**config.environment, **variant.environment}
    environment |= {"JAXCI_JAX_GIT_DIR": str(root), "JAXCI_BAZEL_OUTPUT_BASE": f"{tree}.output"}
    if variant.xla:
        environment["JAXCI_XLA_COMMIT"] = variant.xla
    return load_config(environment, cwd if cwd.is_dir() else root)._replace(program=config.program)


def find_interpreter(
    config: Config,
    checkout: Config,
    variant: Variant,
    accelerator: Accelerator,
    requirements: Sequence[str] = (),
    inherit: bool = False,
) -> str:
    """The variant's Python, else JAXCI_PYTHON, else the one that `checkout` locks.

    If the variant names a jax, this is a cached environment with that jax and `requirements`.
    With `inherit`, it also sees the other packages of that Python.
    """
    named = variant.python
    if named and "/" in named:
        named = str(config.started_in / os.path.expanduser(named))
    is_named = named or config.settings.python
    python = choose_python(config if is_named else checkout, named, accelerator)
    if not variant.jax:
        return python
    packages = [f"{jax_with_extra(config, accelerator)}=={variant.jax}", *requirements]

    def install(directory: Path) -> None:
        notify(f"installing {' '.join(packages)}")
        run_uv(config, ["venv", "--quiet", "--python", python, directory], "make an environment")
        options = ["--quiet", "--compile-bytecode", "--python", str(directory)]
        source = with_nightly_index(config) if is_nightly(variant.jax or "") else config
        run_uv(source, ["pip", "install", *options, *packages], f"install jax {variant.jax}")
        if inherit:
            folders = capture([python, "-I", "-c", _PRINT_SITE], config.environment, 60).stdout
            lines = [f"import site; site.addsitedir({f!r})\n" for f in folders.splitlines()]
            site = next(directory.glob("lib/python*/site-packages"))
            (site / "zz-inherited.pth").write_text("".join(lines))

    cache = Cache(config.settings.cache_dir)
    key = repr((python, packages, inherit))
    return str(cache.entry(f"jax-{variant.jax}", key, install) / "bin/python")


def shown_environment(variant: Variant) -> str:
    """The variant's variables as NAME=VALUE words, with secrets hidden."""
    return " ".join(shown([f"{name}={value}" for name, value in variant.environment.items()]))


def describe_variant(variant: Variant, source: Source | None) -> str:
    """The variant in words. Without a `source`, its code is the user's own work tree."""
    code = "the work tree"
    if source:
        code = f"{source.commit} with uncommitted changes" if source.changes else source.commit
    named = {"jax": variant.jax, "XLA": variant.xla, "Python": variant.python}
    named["with"] = shown_environment(variant)
    return ", ".join([code, *(f"{name} {value}" for name, value in named.items() if value)])
