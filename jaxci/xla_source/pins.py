"""Finds every place where a repository pins XLA, and which of them Bazel uses (is live)."""

import ast
import base64
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from jaxci.bazel.flags import is_on
from jaxci.errors import JaxciError, UsageError
from jaxci.xla_source.external import External, Externals, NotFetched, github_remote
from jaxci.xla_source.patch import read_patch_bytes
from jaxci.xla_source.scope import Items, Scope, Text
from jaxci.xla_source.starlark import Place, StarlarkFile, StarlarkFiles, repository_of

HEADERS = "jaxci_repositories"  # The rule that makes @xla the locked jaxlib's FFI headers.
MODULE = "MODULE.bazel"
# JAX keeps these even where nothing loads them.
_JAX_PIN_FILES = ("third_party/xla/workspace.bzl", "third_party/xla/revision.bzl")
_NAMING = ("commit", "strip_prefix", "urls", "url", "tag", "branch", "path")
_STRIP = re.compile(r"(?:^| )(?:-[a-zA-Z]*p ?|--strip[= ])(\d\d?)\b")
_TAG = re.compile(r"/archive/(?:refs/tags/)?(?![0-9a-f]{40})([^/]+)\.(?:tar\.gz|zip)$")
_HASH = re.compile(r"(?<![0-9a-f])[0-9a-f]{40}(?![0-9a-f])")


class Pin(NamedTuple):
    call: Place
    form: str  # The rule that it is written with.
    entry: str  # The file through which Bazel would reach it, if any.
    commit: str = ""
    naming: tuple[Text, ...] = ()  # Every string that can hold the commit.
    checksum: Text | None = None
    urls: tuple[str, ...] = ()
    remote: str = ""
    path: Path | None = None  # For a local repository.
    patches: tuple[tuple[Path, Place], ...] = ()
    patch_list: Place | None = None
    strip: int = 1
    patch_command: tuple[str, ...] = ()  # What Bazel runs in place of its own, stricter patcher.
    patch_cmds: tuple[str, ...] | None = ()  # Shell commands, or None if they cannot be read.
    live: bool = False
    origin: str = ""  # The external repository that decides the commit, as in `@jax at HASH`.
    unread: JaxciError | None = None  # Why `origin` could not be fetched. Then no more is known.

    @property
    def place(self) -> Place:
        """Where the commit itself is written."""
        literals = [place for text in self.naming for place in text.literals]
        return next((p for p in literals if self.commit in ast.unparse(p.node)), self.call)

    @property
    def runs_gnu_patch(self) -> bool:
        return bool(self.patch_command) and Path(self.patch_command[0]).name in ("patch", "gpatch")

    @property
    def sha256(self) -> str:
        value = self.checksum.value if self.checksum else ""
        try:
            return base64.b64decode(value[7:]).hex() if value.startswith("sha256-") else value
        except ValueError:
            return value


class Mode(NamedTuple):
    """How Bazel finds external repositories."""

    bzlmod: bool
    workspace: bool

    @classmethod
    def of(cls, flags: Sequence[str], bazel_version: str) -> "Mode":
        first = bazel_version.partition(".")[0]
        major = int(first) if first.isdigit() else 7
        bzlmod = major > 8 or is_on(flags, "enable_bzlmod", major > 6)
        return cls(
            bzlmod, major < 9 and (not bzlmod or is_on(flags, "enable_workspace", major < 8))
        )


class Pins:
    """Finds the pins in a repository's Starlark files."""

    def __init__(self, root: Path, mode: Mode, externals: Externals | None = None) -> None:
        """Without `externals`, a pin that needs another repository cannot be read."""
        self._files = StarlarkFiles(root, self._locate)
        self._externals = externals
        self._located: dict[str, External] = {}
        self._mode = mode
        # What the main module calls the module xla, if bzlmod is on and it depends on that.
        self.module_name = self._module_name() if mode.bzlmod else None

    def all(self) -> list[Pin]:
        """Returns every pin, the live ones first."""
        pins: dict[Place, Pin] = {}
        for entry in self._entries():
            own = [pin for file in self._loaded_files(entry) for pin in self._in_file(file, entry)]
            for pin in own or islice(self._in_macros(entry), 1):
                pins.setdefault(pin.call, pin._replace(live=self._is_live(pin)))
        jax_files = list(filter(None, map(self._files.own, _JAX_PIN_FILES)))
        for pin in [pin for file in jax_files for pin in self._in_file(file, "")]:
            pins.setdefault(pin.call, pin)
        used = {place for pin in pins.values() for text in pin.naming for place in text.literals}
        loose = [pin for pin in map(self._constants, jax_files) if pin and pin.call not in used]
        return sorted([*pins.values(), *loose], key=lambda pin: not pin.live)

    def files(self) -> set[StarlarkFile]:
        return {file for entry in self._entries() for file in self._loaded_files(entry)}

    def name_of(self, path: Path) -> str:
        return self._files.name_of(path)

    def _entries(self) -> list[str]:
        names = [MODULE, "WORKSPACE.bazel", "WORKSPACE", "WORKSPACE.bzlmod"]
        if self._mode.bzlmod:
            names.insert(1, names.pop())
        present = [name for name in names if (self._files.root / name).is_file()]
        return present if self._mode.bzlmod else sorted(present, key=MODULE.__eq__)

    def _is_live(self, pin: Pin) -> bool:
        if pin.entry == MODULE:
            return self._mode.bzlmod
        read = next(name for name in self._entries() if name != MODULE)
        return self._mode.workspace and pin.entry == read and self.module_name != "xla"

    def _loaded_files(self, entry: str) -> list[StarlarkFile]:
        first = self._files.own(entry)
        loaded = [first] if first else []
        for file in loaded:
            labels = [label for label, _, _ in file.imports()]
            if file.name.endswith(MODULE):
                labels += _module_references(file)
            own = [label for label in labels if not repository_of(label, file)]
            found = [self._files.load(label, file) for label in own]
            loaded += [other for other in dict.fromkeys(found) if other and other not in loaded]
        return loaded

    def _module_name(self) -> str | None:
        for file in self._loaded_files(MODULE):
            for call, _ in file.calls() if file.name.endswith(MODULE) else ():
                if _function(call) == "bazel_dep" and _constant(call, "name") == "xla":
                    return _constant(call, "repo_name") or "xla"
        return None

    def _in_file(self, file: StarlarkFile, entry: str) -> Iterator[Pin]:
        for call, statement in file.calls() if "xla" in file.text or HEADERS in file.text else ():
            if _function(call) == HEADERS or _uses_jaxci_headers(file, call):
                yield Pin(Place(file, call), HEADERS, entry)
            elif _defines(call, "xla"):
                try:
                    yield self._with_origin(
                        _read_pin(Scope(self._files, file, statement), call, entry)
                    )
                except NotFetched as missing:
                    yield _unread(Place(file, call), _function(call), entry, missing)

    def _with_origin(self, pin: Pin) -> Pin:
        repository = pin.place.file.repository
        return pin._replace(origin=str(self._located[repository])) if repository else pin

    def _in_macros(self, entry: str) -> Iterator[Pin]:
        """The pins of other repositories' macros that the workspace calls, such as JAX's."""
        for label, call in self._macro_calls(entry, "xla"):
            try:
                file = self._files.load(label, call.file)
            except NotFetched as missing:
                yield _unread(call, label, entry, missing)
            else:
                yield from self._in_file(file, entry) if file else ()

    def _macro_calls(self, entry: str, name: str) -> Iterator[tuple[str, Place]]:
        """Calls of what is loaded from @OTHER//third_party/NAME, where such a macro is kept."""
        for file in self._loaded_files(entry):
            for label, here, _ in file.imports():
                is_other = repository_of(label, file) not in ("", name)
                if is_other and f"//third_party/{name}:" in label:
                    calls = [call for call, _ in file.calls() if _function(call) == here]
                    yield from ((label, Place(file, call)) for call in calls)

    def _locate(self, name: str) -> Path | None:
        """The directory of an external repository that a pin loads from."""
        if not self._externals:
            return None
        if path := self._externals.overridden(name):
            self._located[name] = External(name, path=path)
            return path
        found = External(name)
        try:
            if not (pin := next(self._definitions(name), None)):
                return None
            remote = pin.remote or github_remote(pin.urls)
            self._located[name] = found = External(name, pin.commit, remote, pin.path)
            _require_unpatched_pin(name, pin)
            return found.path or self._externals.directory(found)
        except JaxciError as error:
            raise NotFetched(found, error) from None

    def _definitions(self, name: str) -> Iterator[Pin]:
        for entry in self._entries():
            macros = (
                self._files.load(label, c.file) for label, c in self._macro_calls(entry, name)
            )
            for file in chain(self._loaded_files(entry), filter(None, macros)):
                for call, statement in file.calls() if name in file.text else ():
                    if _defines(call, name):
                        scope = Scope(self._files, file, statement)
                        yield _read_pin(scope, call, entry, may_be_tag=True)

    def _constants(self, file: StarlarkFile) -> Pin | None:
        scope = Scope(self._files, file)
        try:
            commit, checksum = scope.variable("XLA_COMMIT"), scope.variable("XLA_SHA256")
        except NotFetched:
            return None
        if not isinstance(commit, Text) or commit.literals[0].file.repository:
            return None
        place, checksum = commit.literals[0], checksum if isinstance(checksum, Text) else None
        return Pin(place, "XLA_COMMIT", "", _one_commit(place, [commit]), (commit,), checksum)


def _uses_jaxci_headers(file: StarlarkFile, call: ast.Call) -> bool:
    """Whether the call is `use_repo(jaxci, "xla")`, with jaxci's module extension."""
    arguments = [ast.unparse(argument) for argument in call.args]
    if _function(call) != "use_repo" or "'xla'" not in arguments:
        return False
    made = rf"^{re.escape(arguments[0])} = use_extension\(.*'@jaxci//:extensions\.bzl'"
    return bool(re.search(made, ast.unparse(file.tree), re.MULTILINE))


def _defines(call: ast.Call, name: str) -> bool:
    named = name in (_constant(call, "name"), _constant(call, "module_name"))
    return named and any(keyword.arg in _NAMING for keyword in call.keywords)


def _unread(call: Place, form: str, entry: str, missing: NotFetched) -> Pin:
    return Pin(call, form, entry, origin=str(missing.repository), unread=missing.error)


def _require_unpatched_pin(name: str, definition: Pin) -> None:
    """Another repository is read as it was committed, so a patch must not change its pin."""
    for path, place in definition.patches:
        if re.search(rb"^\+\+\+ \S*third_party/xla/", read_patch_bytes(path), re.MULTILINE):
            raise UsageError(
                f"{place}: {path.name} changes its pin.",
                f"Pin XLA here, or give Bazel --override_repository={name}=DIRECTORY.",
            )


def _read_pin(scope: Scope, call: ast.Call, entry: str, may_be_tag: bool = False) -> Pin:
    given = {keyword.arg: keyword.value for keyword in call.keywords}

    def items(*names: str) -> Items:
        found = [scope.items(given[name]) for name in names if name in given]
        return Items(
            [item for f in found for item in f.items], found[-1].literal if found else None
        )

    def texts(*names: str) -> list[Text]:
        return [text for text, _ in items(*names).items if text.value]

    pin = Pin(Place(scope.file, call), _function(call), entry)
    if "path" in given:
        return pin._replace(path=scope.files.root / scope.text(given["path"]).value)
    naming, listed = texts("commit", "strip_prefix", "urls", "url"), items("patch_file", "patches")
    tags = [text.value for text in texts("tag")] if may_be_tag else []
    tags += [tag for text in naming for tag in _TAG.findall(text.value)]
    options = [text.value for text in texts("patch_args")]
    strips = [int(number) for number in _STRIP.findall(" ".join(options))]
    default = 1 if "patch_file" in given or pin.form == "tf_http_archive" else 0
    strip = strips[-1] if strips else _number(call, "patch_strip") or default
    tool = "".join(text.value for text in texts("patch_tool"))
    runs_tool = tool or not all(option.startswith("-p") for option in options)
    try:
        commands = tuple(text.value for text in texts("patch_cmds"))
    except UsageError:
        commands = None
    return pin._replace(
        commit=tags[0] if may_be_tag and tags else _one_commit(pin.call, naming),
        naming=tuple(naming),
        checksum=next(iter(texts("sha256", "integrity")), None),
        urls=tuple(text.value for text in texts("urls", "url")),
        remote="".join(text.value for text in texts("remote")),
        patches=tuple((_patch_path(scope, pin, t, at), at) for t, at in listed.items if t.value),
        patch_list=listed.literal,
        strip=strip,
        patch_command=(*(tool.split() or ["patch"]), f"-p{strip}", *options) if runs_tool else (),
        patch_cmds=commands,
    )


def _patch_path(scope: Scope, pin: Pin, label: Text, place: Place) -> Path:
    # Bazel resolves a plain string against the workspace, also in another repository's macro.
    is_resolved = pin.form == "tf_http_archive" or "Label(" in ast.unparse(place.node)
    is_plain = scope.file.repository and label.value.startswith("//") and not is_resolved
    if path := scope.files.path_of(f"@{label.value}" if is_plain else label.value, scope.file):
        return path
    raise UsageError(
        f"{place}: the patch {label.value} is outside this repository.",
        "Copy it in, and list that.",
    )


def _one_commit(place: Place, naming: Sequence[Text]) -> str:
    commits = sorted({commit for text in naming for commit in _HASH.findall(text.value)})
    if len(commits) == 1:
        return str(commits[0])
    problem = f"names several commits: {', '.join(commits)}" if commits else "names no commit"
    raise UsageError(f"{place}: the pin {problem}.", "Give it one hash of 40 digits.")


def _module_references(file: StarlarkFile) -> list[str]:
    calls = [call for call, _ in file.calls() if _function(call) in ("include", "use_extension")]
    firsts = [call.args[0] for call in calls if call.args]
    return [str(first.value) for first in firsts if isinstance(first, ast.Constant)]


def _function(call: ast.Call) -> str:
    name = ast.unparse(call.func).removeprefix("native.")
    return ast.unparse(call.args[0]) if name == "maybe" and call.args else name


def _literal(call: ast.Call, name: str) -> object:
    values = [keyword.value for keyword in call.keywords if keyword.arg == name]
    return values[0].value if values and isinstance(values[0], ast.Constant) else None


def _constant(call: ast.Call, name: str) -> str:
    return value if isinstance(value := _literal(call, name), str) else ""


def _number(call: ast.Call, name: str) -> int:
    return value if isinstance(value := _literal(call, name), int) else 0
