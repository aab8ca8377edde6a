"""`jaxci halt`: whether anyone asked for it, and running a step around it."""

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
from jaxci.host.halting import Job, listening, wait_for_visit
from jaxci.host.interrupts import deferred_interrupts
from jaxci.host.listener import notify
from jaxci.host.process import Environment

_INPUT = "halt-for-connection"
_TOKEN = "JAXCI_LABELS_TOKEN"  # For the labels alone, and not for the step.
_LABEL = "ci connection halt - "


def asked_modes(settings: Settings, environment: Environment) -> set[str]:
    event = read_event(environment)
    labels = [name.lower() for name in _labels(environment, event.get("pull_request") or {})]
    words = [label.removeprefix(_LABEL) for label in labels if label.startswith(_LABEL)]
    modes = {settings.halt}
    for word in [*words, str((event.get("inputs") or {}).get(_INPUT) or "no")]:
        try:
            modes.add(values.halt_mode(word))
        except ValueError as expected:
            notify(f"warning: {word!r} does not halt; use {expected}")
    return modes


def _labels(environment: Environment, pull: dict[str, list[dict[str, str]]]) -> list[str]:
    """A rerun has the labels of the first attempt in its event, so GitHub is asked if it can be."""
    labels = pull.get("labels", [])
    if pull and (token := environment.get(_TOKEN) or environment.get("GITHUB_TOKEN")):
        from jaxci.github.api import Api

        try:
            labels = list(
                Api({**environment, "GITHUB_TOKEN": token}).pages(
                    f"/issues/{pull['number']}/labels"
                )
            )
        except JaxciError as error:
            notify(f"warning: using the labels in the event. {error.problem}")
    return [label["name"] for label in labels]


def run_step(
    settings: Settings, environment: Environment, command: Sequence[str], status: int, program: str
) -> int:
    """`status` is that of an earlier step, if there is no command."""
    modes, text = asked_modes(settings, environment), shlex.join(command)
    environment = {name: value for name, value in environment.items() if name != _TOKEN}
    is_retry = environment.get("GITHUB_RUN_ATTEMPT", "1") not in ("", "1")
    is_asked = "always" in modes or (is_retry and "on-retry" in modes)
    if is_asked:
        _halt(settings, environment, text, program)
    if command:
        status = _run(command, environment)
    if status and "on-error" in modes and (command or not is_asked):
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
    """A halt that cannot be made must not change the step's status."""
    named = [f"JAXCI_HALT_DIR={shlex.quote(str(settings.halt_dir))}"] * (
        "JAXCI_HALT_DIR" in settings.given
    )
    connect = " ".join([*named, shlex.quote(program), "connect", str(os.getpid())])
    form = settings.halt_hint or "On {host}, run: {command}"
    hint = form.replace("{host}", socket.gethostname()).replace("{command}", connect)
    try:
        with listening(settings.halt_dir) as server:
            notify(f"halted for {settings.halt_timeout:g} s. {hint}")
            came = wait_for_visit(
                server, Job(os.getcwd(), environment, command), settings.halt_timeout
            )
        notify("going on" if came else "nobody came; going on")
    except (JaxciError, OSError) as error:
        notify(f"warning: cannot halt: {error}")
