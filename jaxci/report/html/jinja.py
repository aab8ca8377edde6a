"""Sets up Jinja. Importing it is slow, so callers do it late."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket

from jaxci.host.cache import digest
from jaxci.text import plural, printable

TEMPLATES = Path(__file__).with_name("templates")


class _Compiled(jinja2.FileSystemBytecodeCache):
    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):  # A cache that is full or read-only costs only time.
            Path(self.directory).mkdir(parents=True, exist_ok=True)
            super().dump_bytecode(bucket)


@cache
def engine(cache_root: Path | None) -> jinja2.Environment:
    """Returns the Jinja environment. It caches bytecode: compiling is slower than rendering."""
    key = digest(jinja2.__version__, Path(__file__).read_text())  # The options are compiled in.
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        bytecode_cache=_Compiled(f"{cache_root}/templates/{key}") if cache_root else None,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.globals["plural"] = plural
    return environment
