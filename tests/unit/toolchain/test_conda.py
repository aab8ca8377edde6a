import asyncio
import time

from jaxci.host.cache import Cache
from jaxci.toolchain.conda import CondaChannel


def test_rattlers_thread_has_left_python_when_an_install_returns(tmp_path, monkeypatch):
    """Python crashes at exit if it has not."""
    wake, calls = asyncio.SelectorEventLoop._write_to_self, []

    def wake_and_lose_the_cpu(loop):
        calls.append("entered")
        wake(loop)
        time.sleep(0.2)
        calls.append("left")

    monkeypatch.setattr(asyncio.SelectorEventLoop, "_write_to_self", wake_and_lose_the_cpu)
    CondaChannel("conda-forge", Cache(tmp_path)).install("nothing", [], tmp_path / "prefix")
    assert calls.count("left") == calls.count("entered") > 0
