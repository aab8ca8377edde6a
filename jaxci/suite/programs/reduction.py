"""The end of the suite run that `jaxci reduce` starts: shrinks the program, and adds `run.py`."""

import re
from pathlib import Path

from jaxci.host.stored import readable_json
from jaxci.redaction import redacted_variables
from jaxci.results.reduction import CAPTURED, REDUCED, REDUCTION
from jaxci.standalone.worker import replay
from jaxci.suite.backend import PLUGINS_VARIABLE
from jaxci.suite.journal import Journal
from jaxci.suite.programs.server import program_server
from jaxci.suite.programs.shrinking import Shrinker
from jaxci.suite.worker_host import WorkerHost

_NEEDED_VARIABLES = (PLUGINS_VARIABLE, "XLA_FLAGS", "LIBTPU_INIT_ARGS")


def reduce_failure(host: WorkerHost, journal: Journal, directory: Path, budget: float) -> None:
    """Leaves a reproducer in `directory` if the run's one test failed by a program of its own."""
    failures = [result for result in journal.recorder.run.results() if result.outcome.is_failure]
    if not failures or not (directory / CAPTURED).is_dir():
        return
    (output := directory / REDUCED).mkdir()
    with program_server(host, journal.quarantine) as server:
        shrinker = Shrinker(server, output, host.timeouts.test, budget)
        reduction = shrinker.reduce(directory / CAPTURED, failures[0])
    if reduction:
        (output / "run.py").write_text(_script(host))
        reduction.backend, reduction.python = host.spec.setup.backend, host.spec.python
        (directory / REDUCTION).write_bytes(readable_json(reduction))


def _script(host: WorkerHost) -> str:
    environment = {**host.spec.environment, **host.spec.setup.variables}
    variables = {name: environment[name] for name in _NEEDED_VARIABLES if environment.get(name)}
    settings = (
        f"BACKEND = {host.spec.setup.backend!r}\n"
        f"VARIABLES = {redacted_variables(variables)!r}  # Unless they are set.\n"
        f"SECONDS = {host.timeouts.test!r}\n"
    )
    text = Path(replay.__file__).read_text()
    return re.sub(r"(?ms)^BACKEND = .*?^SECONDS = .*?\n", lambda _: settings, text, count=1)
