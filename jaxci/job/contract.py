"""What a job is: a function from a configuration and a request to a `Result`.

A job prints nothing, takes its environment and directory from the configuration, and runs in any
thread. It returns a result if it has one, also a red one, and raises `JaxciError` otherwise.
"""

import functools
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from jaxci.config.load import Config
from jaxci.errors import machine_error
from jaxci.host.listener import Listener, current_listener, listening
from jaxci.results.envelope import Details, Result
from jaxci.results.verdict import Verdict

Request = TypeVar("Request", contravariant=True)


class Job(Protocol[Request, Details]):
    def __call__(
        self, config: Config, request: Request, listener: Listener | None = None
    ) -> Result[Details]: ...


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a job. Its reports are written, and `result` has what ran until then."""

    def __init__(self, result: Result[Any]) -> None:
        self.result = result


def job(pipeline: Callable[[Config, Request], Result[Details]]) -> Job[Request, Details]:
    """Decorates a function as a job. Without a listener of its own, it uses its caller's."""

    @functools.wraps(pipeline)
    def run(config: Config, request: Request, listener: Listener | None = None) -> Result[Details]:
        with listening(listener or current_listener()):
            try:
                result = pipeline(config, request)
            except OSError as error:
                raise machine_error(error) from error
        if result.verdict is Verdict.INTERRUPTED:
            raise Interrupted(result)
        return result

    return run
