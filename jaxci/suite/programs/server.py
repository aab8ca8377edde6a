"""A worker, under a lease, that cuts programs down and runs them on the backend."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jaxci.errors import MachineError
from jaxci.host.clock import RunningClock
from jaxci.job.quarantine import Quarantine
from jaxci.model import Need
from jaxci.results.causes import cause_of
from jaxci.suite.messages import Role, Started, Tried
from jaxci.suite.programs.messages import KeepProgram, Trying
from jaxci.suite.worker import Worker
from jaxci.suite.worker_host import WorkerHost

WRONG_ANSWER = "a wrong answer"


class ProgramServer:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.is_closed = False

    def ask(self, request: Trying | KeepProgram) -> Tried:
        self._worker.send_all(request)
        while True:
            for message in self._worker.receive():
                if isinstance(message, Tried):
                    return message
                if isinstance(message, Started):
                    self._worker.mark_started(message.pid, message.devices)
                elif message is None:
                    ending, self.is_closed = self._worker.close(), True
                    raise MachineError(
                        f"The process that edits programs ended ({ending.message}): "
                        + ending.output.strip()[-1000:],
                        "It needs jax 0.8 or later, with the CPU among JAX_PLATFORMS.",
                    )


@contextmanager
def program_server(host: WorkerHost, quarantine: Quarantine) -> Iterator[ProgramServer]:
    quarantine.check()  # A device on which a worker crashed is not leased until it is probed.
    variables = dict(host.spec.setup.variables)
    if (backend := host.spec.setup.backend) != "cpu":  # The CPU gives the right answers.
        variables["JAX_PLATFORMS"] = f"{backend},cpu"
    spec = host.with_setup(role=Role.PROGRAMS, variables=variables).spec_under_lease(Need())
    worker = Worker(spec, RunningClock())
    server = ProgramServer(worker)
    try:
        yield server
        worker.stop(host.timeouts.exit)
        with suppress(MachineError):  # Its answer to that is to exit.
            server.ask(KeepProgram(""))
    finally:
        if not server.is_closed:
            worker.close()


def cause_of_try(tried: Tried) -> str:
    """The cause as triage would give it. Empty if the program worked, or could not be made."""
    if tried.outcome.is_failure:
        # The frames of a Python stack differ from those in a test, and say nothing of the program.
        output = "".join(tried.output.partition("Fatal Python error: Aborted")[:2])
        return cause_of(tried.outcome, tried.message, output.partition("Current thread")[0])
    return WRONG_ANSWER if tried.difference else ""
