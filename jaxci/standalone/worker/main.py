"""The worker's entry point."""

import faulthandler
import gc
import os
import sys
from typing import NoReturn

from .backend import BackendReporter, smoke_test
from .channel import Channel
from .jax_watcher import JaxWatcher
from .preloaded import PreloadedJax


def main(fd: int, dump_signal: int, preloaded: "PreloadedJax | None" = None) -> None:
    """`preloaded` is given in a worker that was forked."""
    faulthandler.enable()
    faulthandler.register(dump_signal, all_threads=True)
    os.environ.pop("TEST_TARGET", None)  # The launcher's, and to absltest a sign of Bazel.
    os.environ.pop("JAXCI_TEST_CHANNEL", None)  # The rank runner's.
    if sys.path[0] == "":  # As `python -m pytest` has it.
        sys.path[0] = os.getcwd()
    channel = Channel(fd)
    channel.send("started", pid=os.getpid(), devices=os.environ["JAXCI_LEASED_DEVICES"].split(","))
    setup = channel.receive()
    if setup is None:
        return
    os.environ.update(setup["variables"])
    watcher = _watch_jax(channel, setup["backend"], preloaded)
    if setup["role"] == "smoke_test":
        channel.receive()
        # Every test waits for this process, and a third of its time would go to collecting
        # garbage, while it imports and again as it exits.
        gc.disable()
        channel.send("backend", **smoke_test(watcher, bool(setup["cache"])))
        gc.freeze()
        return
    if setup["role"] == "programs":
        from .program_server import serve

        serve(channel, setup["backend"])
        return
    import pytest

    from .plugin import Plugin

    plugin = Plugin(channel, setup, watcher, preloaded)
    # Not captured by pytest, whose copy a crash would take with it.
    sys.argv = ["pytest", "--capture=no", *setup["arguments"]]
    sys.exit(pytest.main(sys.argv[1:], plugins=[plugin, *plugin.helpers]))


def _watch_jax(channel: Channel, backend: str, preloaded: "PreloadedJax | None") -> JaxWatcher:
    def start_afresh(reason: str) -> NoReturn:
        channel.send("needs_fresh_process", reason=reason)
        os._exit(0)  # JAX has not been imported, so no device is in use.

    reporter = BackendReporter(channel, backend)
    if preloaded:
        preloaded.watcher.observer = reporter
        preloaded.hide(start_afresh)
        return preloaded.watcher
    watcher = JaxWatcher(reporter)
    watcher.install()
    return watcher
