"""`/run-benchmark` on a pull request: authorises the request and posts the results."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from jaxci.bench.comparison import COMPARISON, Comparison, overall
from jaxci.bench.report import comparison_markdown
from jaxci.bench.rows import BenchmarkVerdict
from jaxci.config import values
from jaxci.errors import UsageError
from jaxci.github.api import Api, ApiError
from jaxci.github.event import read_event
from jaxci.host.stored import read_stored
from jaxci.report import compilation, wording
from jaxci.results.events import run_in
from jaxci.results.verdict import Verdict, judge
from jaxci.text import code_span, shorten

_COMMAND = re.compile(r"/run-benchmark(?:[ \t]+([0-9a-fA-F]{7,40}))?(?:[ \t]+(.*?))?[ \t]*")
_MARKER = "<!-- jaxci-benchmarks -->"
_MAX_FILTER = 200
_MAX_FAILURES = 5
_MAX_COMMENT = 64_000  # GitHub takes 65,536 characters.


class Decision(NamedTuple):
    run: bool = False
    base: str = ""
    head: str = ""
    filter: str = ""
    refusal: str = ""  # Set only for a user with write access. Others get no reply.


def decide(environment: Mapping[str, str]) -> Decision:
    event = read_event(environment)
    lines = (event.get("comment", {}).get("body") or "").splitlines()
    command = _COMMAND.fullmatch(lines[0][:1000]) if lines else None
    if not command or event.get("action") != "created" or "pull_request" not in event["issue"]:
        return Decision()
    api = Api(environment)
    if not _can_write(api, event["comment"]["user"]["login"]):
        return Decision()
    pull = api.call("GET", f"/pulls/{event['issue']['number']}")
    head, name_filter = pull["head"]["sha"], command[2] or ""
    if refusal := _refusal(pull, (command[1] or "").lower(), name_filter):
        return Decision(head=head, refusal=refusal)
    comparison = api.call("GET", f"/compare/{pull['base']['sha']}...{head}?per_page=1")
    return Decision(True, comparison["merge_base_commit"]["sha"], head, name_filter)


def _can_write(api: Api, login: str) -> bool:
    """Asks the API, since the event's author_association also covers read-only members."""
    try:
        found = api.call("GET", f"/collaborators/{quote(login)}/permission")
    except ApiError as error:
        if error.status == 404:
            return False
        raise
    return found["permission"] in ("admin", "write")


def _refusal(pull: dict[str, Any], sha: str, name_filter: str) -> str:
    is_fork = (pull["head"].get("repo") or {}).get("id") != pull["base"]["repo"]["id"]
    if pull["state"] != "open":
        return "The pull request is closed."
    # Its author can push after the review, and can make a commit with the same first digits.
    if is_fork and len(sha) < 40:
        return (
            "For a fork, name the commit that you reviewed, with all 40 digits: /run-benchmark SHA"
        )
    if not pull["head"]["sha"].startswith(sha):
        return f"{sha} is not the head of the pull request. Review the new commits, and ask again."
    try:
        values.pattern(name_filter)
    except ValueError as expected:
        return f"The filter is not {expected}."
    return f"The filter is over {_MAX_FILTER} characters." if len(name_filter) > _MAX_FILTER else ""


def comment_text(decision: Decision, results: Path, job_passed: bool, run_url: str) -> str:
    """Renders the reply from the JSON in `results`, which is untrusted: the PR's code ran."""
    if decision.refusal:
        return f"{_MARKER}\n### Benchmarks not run\n\n{code_span(decision.refusal)}\n"
    commits = (
        f"Base {code_span(decision.base)}, head {code_span(decision.head)}. [The run]({run_url})."
    )
    try:
        comparison = read_stored(results / COMPARISON, Comparison, "")
    except UsageError:
        return f"{_MARKER}\n### The benchmark run failed\n\nIt left no comparison. {commits}\n"
    comparison.rows.sort(key=lambda row: list(BenchmarkVerdict).index(row.verdict))
    comparison.verdict = overall(comparison.rows)
    comparison.base.commit, comparison.head.commit = decision.base, decision.head
    if not job_passed and comparison.verdict == "passed":
        return f"{_MARKER}\n### The benchmark run failed\n\nIt did so after comparing. {commits}\n"
    return f"{_MARKER}\n{comparison_markdown(comparison)}\n{commits}\n"


def compilation_text(results: Path, job_passed: bool, written: str) -> str:
    """The part of the reply about `jaxci compile`, in the room that `written` leaves."""
    run = run_in(results)
    if not run or not run.compilation:
        return "\n### The compile check failed\n\nIt left no results.\n"
    if not job_passed and judge(run) is Verdict.PASSED:
        return "\n### The compile check failed\n\nIt did so after compiling.\n"
    blocks = [f"### {code_span(shorten(compilation.headline(run), 200))}", compilation.tally(run)]
    failures = [f"{r.id}: {r.last.message}" for r in wording.failures(run)]
    reasons = [*(problem.text for problem in run.problems), *failures][:_MAX_FAILURES]
    blocks += ["\n".join(f"- {code_span(shorten(text, 200))}" for text in reasons)]
    blocks.append("Nothing ran on a GPU, and nothing was autotuned.")
    room = _MAX_COMMENT - len("".join([written, *blocks]))
    blocks += [compilation.markdown(run, room)] if run.programs else []
    return "\n" + "\n\n".join(filter(None, blocks)) + "\n"


def post(environment: Mapping[str, str], text: str) -> None:
    api, number = Api(environment), read_event(environment).get("issue", {}).get("number")
    if not number:
        raise UsageError("This event is about no pull request.", "Run this on `issue_comment`.")
    for is_last_try in (False, True):
        comments = api.pages(f"/issues/{number}/comments")
        # Anybody can write the marker.
        ours = (c for c in comments if _is_by_actions(c) and c["body"].startswith(_MARKER))
        if earlier := next(ours, None):
            api.call("PATCH", f"/issues/comments/{earlier['id']}", {"body": text})
            return
        try:
            api.call("POST", f"/issues/{number}/comments", {"body": text})
            return
        except ApiError as error:  # It may have been posted all the same, so look again.
            if is_last_try or 0 < error.status < 500:
                raise


def _is_by_actions(comment: dict[str, Any]) -> bool:
    return bool((comment.get("user") or {}).get("login") == "github-actions[bot]")
