"""Makes a workspace's Bazel use the XLA that was named, and asks Bazel whether it did."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from jaxci.bazel.flags import values_of
from jaxci.config.load import Config
from jaxci.errors import JaxciError, RemoteError, UsageError
from jaxci.host.listener import notify
from jaxci.host.process import capture
from jaxci.text import shorten
from jaxci.toolchain.bazel import Bazel
from jaxci.xla_source.dependency import XlaDependency
from jaxci.xla_source.source import (
    Kind,
    ResolvedXla,
    Source,
    choose_source,
    is_xla,
    local_source,
    named_revision,
    require_source,
)
from jaxci.xla_source.trees import Trees

# Asking for a package that cannot exist makes Bazel set up the repository and name it, and no more.
_PROBE = "jaxci-probe"
_ANSWER = re.compile(rf"no such package '@@?([^/']+)//{_PROBE}': BUILD file not found")
_SOURCE_FILE = "jaxci-source"  # Where jaxci's own rule notes the tree that it copied from.
# What decides how repositories resolve. A query that differed in one would fetch them again.
_RESOLVING = ("repo_env", "override_repository", "override_module", "registry", "lockfile_mode")


class Override:
    def __init__(
        self, config: Config, flags: Sequence[str], command: str, fetch: bool = True
    ) -> None:
        """Fetches and patches XLA if Bazel cannot. Without `fetch`, the tree may not exist yet."""
        self._config = config
        self._dependency = XlaDependency(config, flags, command, fetch)
        self._xla: ResolvedXla | None = None
        self.notices: list[str] = []
        if config.settings.names_xla:
            _refuse_without_effect(config)
        try:
            self._xla = self._choose(fetch)
        except (UsageError, RemoteError) as error:
            if config.settings.names_xla or config.settings.xla_apply_patches is not None:
                raise
            self.notices.append(f"The XLA of this run is not known. {error.problem}")
        if fetch and self._xla and self._xla.tree:
            self._xla = self._xla.source.obtain()
            self._xla.announce()

    def _choose(self, fetch: bool) -> ResolvedXla | None:
        dependency, settings = self._dependency, self._config.settings
        if not fetch and (revision := named_revision(self._config)):
            source: Source | None = Source(dependency, Kind.COMMIT, revision)
        else:
            source = choose_source(dependency)
        if not source or source.tree == self._config.root:
            return None  # The workspace is XLA, so the run's own commit identifies it.
        if not settings.names_xla and self._needs_no_override(source):
            if not source.wants_patches:
                return ResolvedXla(source, None, [])
            commands = dependency.live.patch_cmds if dependency.live else None
            return ResolvedXla(source, None, dependency.patches, commands or ())
        return ResolvedXla(source, source.tree or Trees(self._config).path_of(source.commit), [])

    def _needs_no_override(self, source: Source) -> bool:
        """Whether Bazel's own fetch of the pin gives this source, so that no override is needed."""
        dependency = self._dependency
        if source.kind is Kind.HEADERS:
            return True
        if source.wants_patches:
            return dependency.patched_by_bazel
        live = dependency.live
        return not (live and (live.patches or live.patch_cmds != ()))

    @property
    def _tree(self) -> Path | None:
        return self._xla.tree if self._xla else None

    def flags(self) -> list[str]:
        # jaxci's own rule reads the variables, since the rest of XLA would not build there.
        if not self._tree or self._dependency.uses_headers:
            return []
        # bzlmod and WORKSPACE each silently ignore the other's flag.
        flag = "override_module" if self._dependency.module_name else "override_repository"
        return [f"--{flag}=xla={self._tree}"]

    def environment(self) -> dict[str, str]:
        return variables_for_tree(self._tree) if self._tree else {}

    def confirm(self, bazel: Bazel, arguments: Sequence[str]) -> dict[str, str]:
        """Checks that Bazel resolves the intended XLA, and returns the versions to record.

        `arguments` are the job's own Bazel command and flags.
        """
        if not (xla := self._xla):
            return {}
        if _prebuilt(self._config):
            return {"xla": "that of the prebuilt jaxlib"}
        if self._tree:
            self._require_dependency(bazel)
            self._confirm_tree(self._tree, self._repository_directory(bazel, arguments))
        elif self._own_overrides():
            return self._overridden_by_user(bazel, arguments, xla)
        elif xla.source.kind is Kind.PIN:
            self._confirm_pin(bazel, xla.source.commit)
        return xla.software()

    def _require_dependency(self, bazel: Bazel) -> None:
        """Raises if the workspace has no @xla: an override would create one that nothing uses."""
        if self._dependency.live or self._dependency.module_name:
            return
        command = bazel.command("query", "//external:xla", *self._resolving_flags())
        if not (result := capture(command, bazel.environment, cwd=self._config.cwd)).ok:
            raise _unresolved(result.stderr)

    def _own_overrides(self) -> list[str]:
        names = ("override_repository", "override_module")
        given = [value for name in names for value in values_of(self._dependency.flags, name)]
        return [value for value in given if re.match(r"@*(.*[~+])?xla[~+]?=.", value)]

    def _repository_directory(self, bazel: Bazel, arguments: Sequence[str]) -> Path:
        """The repository's directory in Bazel's output base."""
        notify("asking Bazel which XLA it resolves")
        name = self._dependency.module_name or "xla"
        probe = bazel.command(*arguments, "--color=no", "--nobuild", "--", f"@{name}//{_PROBE}:x")
        stderr = capture(probe, bazel.environment, cwd=self._config.cwd).stderr
        if not (answer := _ANSWER.search(stderr)):
            raise _unresolved(stderr)
        return bazel.output_base(self._config.cwd, self._resolving_flags()) / "external" / answer[1]

    def _confirm_tree(self, tree: Path, repository: Path) -> None:
        noted = repository / _SOURCE_FILE
        found = Path(noted.read_text()) if noted.is_file() else repository
        if found.resolve() != tree.resolve():
            raise UsageError(
                f"XLA should be {tree}, and Bazel resolves it to {found.resolve()}.",
                "Remove other overrides of xla from the Bazel flags. If a module extension "
                "makes @xla, give --override_repository its canonical name instead.",
            )

    def _overridden_by_user(
        self, bazel: Bazel, arguments: Sequence[str], pinned: ResolvedXla
    ) -> dict[str, str]:
        found = self._repository_directory(bazel, arguments).resolve()
        paths = [value.partition("=")[2] for value in self._own_overrides()]
        places = [
            self._config.cwd / p.replace("%workspace%", str(self._config.root)) for p in paths
        ]
        if found not in [place.resolve() for place in places]:
            self.notices.append("Bazel ignores the flag that overrides xla, and uses the pin.")
            return pinned.software()
        self.notices.append(f"A Bazel flag overrides the pin of XLA with {found}.")
        return ResolvedXla(local_source(self._dependency, found), found, []).software()

    def _confirm_pin(self, bazel: Bazel, commit: str) -> None:
        live, query = self._dependency.live, ["query", "//external:xla", "--output=build"]
        if live and live.entry == "MODULE.bazel":
            query = ["mod", "show_repo", f"@{self._dependency.module_name or 'xla'}"]
        command = bazel.command(*query, *self._resolving_flags())
        result = capture(command, bazel.environment, cwd=self._config.cwd)
        if not result.ok:
            self.notices.append("Bazel could not confirm the pin of XLA.")
        elif commit not in result.stdout:
            raise UsageError(
                f"XLA's pin is {commit}, and Bazel resolves it to another:\n"
                + shorten(result.stdout.strip(), 1000),
                "Run `jaxci xla check`, and remove the pin that you do not want.",
            )

    def _resolving_flags(self) -> list[str]:
        flags = self._dependency.flags
        kept = [f"--{name}={value}" for name in _RESOLVING for value in values_of(flags, name)]
        switches = [f for f in flags if re.match(r"--(no)?enable_(bzlmod|workspace)\b", f)]
        return [*kept, *switches, *self.flags()]


def variables_for_children(config: Config) -> dict[str, str]:
    xla = require_source(XlaDependency(config)).obtain()
    xla.announce()
    return variables_for_tree(xla.tree) if xla.tree else {}


def variables_for_tree(tree: Path) -> dict[str, str]:
    """Tells a jaxci in a child process to use this tree as it is, without patching it again."""
    return {
        "JAXCI_XLA_GIT_DIR": os.fspath(tree),
        "JAXCI_XLA_COMMIT": "",
        "JAXCI_XLA_APPLY_PATCHES": "0",
    }


def _prebuilt(config: Config) -> bool:
    return config.settings.build_jaxlib == "false" and "{build_jaxlib}" in repr(config.project)


def _refuse_without_effect(config: Config) -> None:
    """Raises if the XLA that a variable names would not be the one that runs."""
    named = config.settings.xla_git_dir
    is_here = named and named.resolve() == config.root and not config.settings.xla_commit
    if is_xla(config.root) and not is_here:
        raise UsageError(
            "This workspace is XLA itself, and a JAXCI_ variable names another XLA.",
            "Unset it, or use `jaxci xla build`, which builds the one that is named.",
        )
    if _prebuilt(config):
        raise UsageError(
            "JAXCI_BUILD_JAXLIB=false uses a prebuilt jaxlib, so the named XLA would not run.",
            "Set JAXCI_BUILD_JAXLIB=true, or unset the variable that names an XLA.",
        )


def _unresolved(output: str) -> JaxciError:
    errors = [line for line in output.splitlines() if line.startswith(("ERROR", "Error", "FATAL"))]
    problem = f"Bazel cannot resolve @xla: {shorten(' '.join(errors) or output.strip(), 1500)}"
    if "Error downloading" in output:
        return RemoteError(problem, "Check the network.")
    return UsageError(problem, "Correct that. If this workspace has no @xla, unset JAXCI_XLA_*.")
