"""The content that all HTML reports share, and its rendering."""

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from jaxci import __version__
from jaxci.results.changes import Change

_START = b'<!doctype html><meta name="generator" content="jaxci">'


class Advice(NamedTuple):
    text: str
    command: str = ""


class Page(NamedTuple):
    headline: str
    tone: str  # "good", "warn" or "bad"
    summary: Sequence[str]
    facts: Mapping[str, str]  # What it ran on.
    compared: str  # A sentence that names the baseline of `changes`.
    changes: Sequence[Change]
    advice: Sequence[Advice]
    template: str  # Renders the rest of the page, with `details` as its variables.
    details: Mapping[str, object]


def tone_of(is_green: bool) -> str:
    return "good" if is_green else "bad"


def plain_page(headline: str, facts: Mapping[str, str], text: str, remedy: str) -> Page:
    """Returns a page that shows only `text`. It is green if `remedy` is empty."""
    advice, compared = [Advice(remedy)] if remedy else [], "There is nothing to compare with."
    return Page(
        headline, tone_of(not remedy), [], facts, compared, [], advice, "base.html", {"text": text}
    )


class Index(NamedTuple):
    """JSON for the page's script. It bypasses the template, which is too slow for its size."""

    parts: Sequence[bytes]


def load_engine(cache: Path | None) -> None:
    """Imports and sets up Jinja ahead of time, so that the first page renders quickly."""
    from jaxci.report.html.jinja import engine

    engine(cache)


def render(page: Page, to_results: str = ".", cache: Path | None = None) -> Iterator[bytes]:
    """Yields the HTML. `to_results` is the results directory, relative to the page's own."""
    from jaxci.report.html.jinja import TEMPLATES, engine

    def link(name: str) -> str:
        return f"./{quote(f'{to_results}/{name}', errors='replace')}"

    style, script = ((TEMPLATES / name).read_text("utf-8") for name in ("page.css", "page.js"))
    # Should any text ever get past the escaping, the browser still runs and fetches nothing.
    policy = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}"
    variables = {"page": page, "policy": policy, "style": style, "link": link, **page.details}
    yield _START
    yield engine(cache).get_template(page.template).render(variables, version=__version__).encode()
    if isinstance(index := page.details.get("index"), Index):
        yield b'<script type="application/json" id="index">'
        yield from (part.replace(b"<", rb"\u003c") for part in index.parts)
        yield b"</script>"
    yield f"<script>{script}</script>\n".encode()


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def is_page(path: Path) -> bool:
    """Whether jaxci wrote the file. Goes by content, since CI artifacts drop hidden files."""
    with path.open("rb") as file:
        return file.read(len(_START)) == _START
