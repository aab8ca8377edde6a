"""`jaxci halt`: runs a CI step, and pauses before it or after a failure if that is requested."""

import os
import shlex
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from jaxci.config import values
from jaxci.config.settings import Settings
from jaxci.errors import JaxciError, UsageError
from jaxci.github.event import read_event
from jaxci.host.halting import HaltedJob, open_socket, wait_for_clients
from jaxci.host.interrupts import deferred_interrupts
from jaxci.host.listener import notify
from jaxci.host.process import Environment

_INPUT = "halt-for-connection"
_TOKEN = "JAXCI_LABELS_TOKEN"  # Only for reading labels. The step does not get it.
_LABEL = "ci connection halt - "


def _halt_modes(settings: Settings, environment: Environment) -> set[str]:
    event = read_event(environment)
    labels = [name.lower() for name in _labels(environment, event.get("pull_request") or {})]
    words = [label.removeprefix(_LABEL) for label in labels if label.startswith(_LABEL)]
    modes = {settings.halt}
    for word in [*words, str((event.get("inputs") or {}).get(_INPUT) or "no")]:
        try:
            modes.add(values.halt_mode(word))
        except ValueError as expected:
            notify(f"warning: {word!r} is not a way to halt; use {expected}")
    return modes


def _labels(environment: Environment, pull: dict[str, list[dict[str, str]]]) -> list[str]:
    """Returns the pull request's labels, from the API if possible: a rerun's event is stale."""
    labels = pull.get("labels", [])
    if pull and (token := environment.get(_TOKEN) or environment.get("GITHUB_TOKEN")):
        from jaxci.github.api import Api

        try:
            api = Api({**environment, "GITHUB_TOKEN": token})
            labels = list(api.pages(f"/issues/{pull['number']}/labels"))
        except JaxciError as error:
            notify(f"warning: using the labels in the event. {error.problem}")
    return [label["name"] for label in labels]


def run_step(
    settings: Settings, environment: Environment, command: Sequence[str], status: int, program: str
) -> int:
    """Returns the exit status of `command`, or without a command `status`, an earlier step's."""
    modes, text = _halt_modes(settings, environment), shlex.join(command)
    environment = {name: value for name, value in environment.items() if name != _TOKEN}
    is_retry = environment.get("GITHUB_RUN_ATTEMPT", "1") not in ("", "1")
    halts_first = "always" in modes or (is_retry and "on-retry" in modes)
    if halts_first:
        _halt(settings, environment, text, program)
    if command:
        status = _run(command, environment)
    if status and "on-error" in modes and (command or not halts_first):
        notify(f"the step failed with {status}")
        _halt(settings, environment, text, program)
    return status


def _run(command: Sequence[str], environment: Environment) -> int:
    try:
        process = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise UsageError(f"Cannot run {command[0]}: {error.strerror}.", "Check its name.") from None
    with deferred_interrupts() as received:
        forwarded = 0
        while process.poll() is None:
            if len(received) > forwarded:
                process.send_signal(received[forwarded])
                forwarded += 1
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _halt(settings: Settings, environment: Environment, command: str, program: str) -> None:
    """Waits for `jaxci connect`. Errors are only warnings, so the step keeps its status."""
    connect = f"{shlex.quote(program)} connect {os.getpid()}"
    if "JAXCI_HALT_DIR" in settings.given:
        connect = f"JAXCI_HALT_DIR={shlex.quote(str(settings.halt_dir))} {connect}"
    template = settings.halt_hint or "On {host}, run: {command}"
    hint = template.replace("{host}", socket.gethostname()).replace("{command}", connect)
    try:
        with open_socket(settings.halt_dir) as server:
            notify(f"halted for {settings.halt_timeout:g} s. {hint}")
            connected = wait_for_clients(
                server, HaltedJob(os.getcwd(), environment, command), settings.halt_timeout
            )
        notify("going on" if connected else "nobody connected; going on")
    except (JaxciError, OSError) as error:
        notify(f"warning: cannot halt: {error}")
