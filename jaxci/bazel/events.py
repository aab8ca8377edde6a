"""Reads Bazel's build event stream, in its JSON form, into the few events that matter here."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from jaxci.bazel.diagnostics import diagnose
from jaxci.host.files import read_ends
from jaxci.redaction import scrubbed
from jaxci.text import undo_latin_1

_Json = dict[str, Any]
_OUTPUT_END_BYTES = 1 << 20
_MAX_ACTIONS = 3  # Of one target, in its excerpt.


class Shard(NamedTuple):
    """One run of one shard of a test target: what Bazel executes, caches and retries."""

    label: str
    run: int = 1
    number: int = 1


class BuildStarted(NamedTuple):
    version: str  # Bazel's own.


class Options(NamedTuple):
    """The command's options, those from rc files included."""

    flags: list[str]


class TestFound(NamedTuple):
    label: str
    tags: list[str]


class TargetFound(NamedTuple):
    """A target that is not a test."""

    label: str
    tags: list[str]


class Incompatible(NamedTuple):
    label: str


class TargetBuilt(NamedTuple):
    label: str
    shards: list[Shard]


class BuildFailed(NamedTuple):
    label: str
    message: str
    excerpt: str = ""  # Of the failed actions that it depends on.


class ActionFailed(NamedTuple):
    """A compiler, a linker or another tool failed, and printed why."""

    cause: str
    excerpt: str


class LoadFailed(NamedTuple):
    message: str


class ShardFinished(NamedTuple):
    shard: Shard
    status: str
    details: str
    cached: bool
    started: float
    seconds: float
    log: Path | None
    xml: Path | None
    remote: bool = False
    coverage: Path | None = None


class Metrics(NamedTuple):
    """Action counts by where they ran. Bazel's internal actions are not counted."""

    local: int
    remote: int
    cached: int  # Taken from the disk cache or a remote one.
    up_to_date: int

    @property
    def executed(self) -> int:
        return self.local + self.remote


class ExecutionRoot(NamedTuple):
    path: Path


class BuildFinished(NamedTuple):
    pass


BuildEvent = (
    BuildStarted
    | Options
    | TestFound
    | TargetFound
    | Incompatible
    | TargetBuilt
    | BuildFailed
    | ActionFailed
    | LoadFailed
    | ShardFinished
    | Metrics
    | ExecutionRoot
    | BuildFinished
)
# Most of the stream's bytes are in other events, which are not even parsed.
_WANTED = (
    *(b"optionsParsed", b"target", b"test", b"action", b"build", b"pattern"),
    *(b"conf", b"unconfigured", b"workspace", b"started"),
)


class Reader:
    def __init__(self, command: Sequence[str] = ()) -> None:
        """Credentials in Bazel's `command` are removed from what failed actions printed."""
        self._command = command
        self._causes: dict[str, str] = {}
        self._actions: dict[str, ActionFailed] = {}

    def read(self, line: bytes) -> Iterator[BuildEvent]:
        if line.removeprefix(b'{"id":{"').startswith(_WANTED):
            try:
                event = json.loads(undo_latin_1(line.decode(errors="replace")))
            except ValueError:  # A server that dies leaves half a line.
                return
            yield from self._events(event)

    def _events(self, event: _Json) -> Iterator[BuildEvent]:
        ((kind, identity),) = event["id"].items()
        if (about_the_command := _about_the_command(kind, event)) is not None:
            yield about_the_command
        elif kind == "testResult" and "testResult" in event:
            yield _shard_finished(identity, event["testResult"])
        elif kind in ("targetConfigured", "targetCompleted"):
            if "aspect" not in identity:
                yield from self._target(identity["label"], event)
        elif message := _failure_message(event):
            self._causes[_key(event["id"])] = message
            if kind.startswith("pattern"):
                yield LoadFailed(message)
            elif failed := self._failed_action(event.get("action", {})):
                self._actions[_key(event["id"])] = failed
                yield failed

    def _failed_action(self, action: _Json) -> ActionFailed | None:
        """None unless the tool itself failed: Bazel's message says more of a timeout or a kill."""
        spawn = action.get("failureDetail", {}).get("spawn", {})
        if spawn.get("code") != "NON_ZERO_EXIT":
            return None
        output = "\n".join(_text_of(action.get(name, {})) for name in ("stdout", "stderr"))
        cause, excerpt = diagnose(scrubbed(output, self._command))
        title = f"{action.get('type', 'An action')} of {action.get('label', 'a target')} failed:"
        return ActionFailed(cause, f"{title}\n{excerpt}") if cause else None

    def _build_failed(self, label: str, event: _Json) -> BuildFailed:
        keys = sorted(map(_key, event.get("children", [])))
        # One source may be compiled twice, with and without -fPIC.
        if actions := list(dict.fromkeys(self._actions[k] for k in keys if k in self._actions)):
            excerpt = "\n".join(action.excerpt for action in actions[:_MAX_ACTIONS])
            return BuildFailed(label, actions[0].cause, excerpt)
        causes = [self._causes.get(key, "") for key in keys]
        message = _failure_message(event) or max(causes, default="")
        return BuildFailed(label, scrubbed(message, self._command))

    def _target(self, label: str, event: _Json) -> Iterator[BuildEvent]:
        children = event.get("children", [])
        reason = event.get("aborted", {}).get("reason")
        if "testSize" in event.get("configured", {}):
            yield TestFound(label, event["configured"].get("tag", []))
        elif "configured" in event:
            yield TargetFound(label, event["configured"].get("tag", []))
        elif event.get("completed", {}).get("success"):
            yield TargetBuilt(
                label, [_shard(c["testResult"]) for c in children if "testResult" in c]
            )
        elif "completed" in event or reason in ("ANALYSIS_FAILURE", "LOADING_FAILURE"):
            yield self._build_failed(label, event)
        elif reason == "SKIPPED":
            yield Incompatible(label)


def _about_the_command(kind: str, event: _Json) -> BuildEvent | None:
    if kind == "started":
        # conda-forge's build calls itself "7.7.1- (@non-git)".
        return BuildStarted(event.get(kind, {}).get("buildToolVersion", "").partition("- ")[0])
    if kind == "optionsParsed":
        return Options(event.get(kind, {}).get("cmdLine", []))
    if kind == "buildFinished" and "finished" in event:
        return BuildFinished()
    if "localExecRoot" in event.get("workspaceInfo", {}):
        return ExecutionRoot(Path(event["workspaceInfo"]["localExecRoot"]))
    if kind == "buildMetrics":
        return _metrics(event.get(kind, {}).get("actionSummary", {}))
    return None


def _key(identity: _Json) -> str:
    return json.dumps(identity, sort_keys=True)


def _text_of(file: _Json) -> str:
    """Both ends of an action's output. Bazel keeps the file until its next command."""
    path = _local(file.get("uri", ""))
    head, tail = read_ends(path, _OUTPUT_END_BYTES) if path else ("", "")
    # Whole lines only, since half a credential would not be recognised.
    return head if head == tail else head.rpartition("\n")[0] + "\n" + tail.partition("\n")[2]


def _failure_message(event: _Json) -> str:
    body = event.get("completed") or event.get("action") or {}
    message = body.get("failureDetail", {}).get("message")
    return str(message or event.get("aborted", {}).get("description", ""))


def _metrics(summary: _Json) -> Metrics:
    counts = {runner["name"]: runner.get("count", 0) for runner in summary.get("runnerCount", [])}
    hits = sum(count for name, count in counts.items() if name.endswith("cache hit"))
    ran = sum(n for name, n in counts.items() if name not in ("total", "internal")) - hits
    up_to_date = summary.get("actionCacheStatistics", {}).get("hits", 0)
    return Metrics(ran - counts.get("remote", 0), counts.get("remote", 0), hits, up_to_date)


def _shard(identity: _Json) -> Shard:
    return Shard(identity["label"], identity.get("run", 1), identity.get("shard", 1))


def _shard_finished(identity: _Json, result: _Json) -> ShardFinished:
    files = {
        file["name"]: _local(file.get("uri", "")) for file in result.get("testActionOutput", [])
    }
    execution = result.get("executionInfo", {})
    cached = bool(result.get("cachedLocally") or execution.get("cachedRemotely"))
    return ShardFinished(
        shard=_shard(identity),
        status=result.get("status", "NO_STATUS"),
        details=result.get("statusDetails", ""),
        cached=cached,
        started=int(result.get("testAttemptStartMillisEpoch", 0)) / 1000,
        seconds=int(result.get("testAttemptDurationMillis", 0)) / 1000,
        log=files.get("test.log"),
        xml=files.get("test.xml"),
        coverage=files.get("test.lcov"),
        remote=not cached and execution.get("strategy") == "remote",
    )


def _local(uri: str) -> Path | None:
    parts = urlsplit(uri)
    return Path(undo_latin_1(unquote(parts.path))) if parts.scheme == "file" else None
