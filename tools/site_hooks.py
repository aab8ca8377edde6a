"""Lets MkDocs build a site from pages whose links also work in the repository."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_README = Path(__file__).parents[1] / "README.md"


def on_config(config: MkDocsConfig) -> None:
    """The navigation is the README's tables of pages, each under its first heading."""
    sections: dict[str, list[dict[str, str]]] = {}
    pages: list[dict[str, str]] = []
    for cell in re.findall(r"^\| (.*?) \|", _README.read_text(), re.MULTILINE):
        if link := re.fullmatch(r"\[(.*)\]\(docs/(.*)\)", cell):
            pages.append({link[1]: link[2]})
        else:
            pages = sections.setdefault(cell, [])
    config.nav = [{"Home": "index.md"}, *({title: own} for title, own in sections.items() if own)]


def on_files(files: Files, config: MkDocsConfig) -> None:
    home = _README.read_text().replace("](docs/", "](").replace("](LICENSE", "](../LICENSE")
    files.append(File.generated(config, "index.md", content=home))


def on_page_markdown(markdown: str, **_: object) -> str:
    """The site has none of the repository's other files, so a link to one becomes its path."""
    return re.sub(r"\[([^][]*)\]\(\.\./([^)]*)\)", r"\1 (`\2`)", markdown)
