"""The one family of expected errors. Each says what happened and what to try."""


class JaxciError(Exception):
    cause = "machine"  # A value of model.Cause.

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(f"{problem}\n{advice}")
        self.problem = problem
        self.advice = advice


class UsageError(JaxciError):
    """A flag, setting or input file is wrong."""

    cause = "usage"


class BuildError(JaxciError):
    """The code does not build."""

    cause = "build"


class MachineError(JaxciError):
    """The machine, a device or a plugin does not work."""


class RemoteError(JaxciError):
    """A service on the network did not deliver."""

    cause = "remote"


def machine_error(error: OSError) -> MachineError:
    return MachineError(str(error), "Check the path, its permissions and the free space.")
