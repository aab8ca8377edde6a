"""The protocol that each module in `vendors/` implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from jaxci.config.load import Config
from jaxci.model import Accelerator, Device, Inventory
from jaxci.standalone.visibility import Visibility


class Vendor(ABC):
    """What jaxci needs to know about one kind of accelerator."""

    accelerator: Accelerator
    detected_by: str  # What `is_installed` looks for, as in "found no nvidia-smi".
    remote_list_command: str  # A shell command that prints a remote worker's devices, one a line.

    device_type = "gpu"  # Fills {backend} in Bazel targets.
    jax_extra = ""  # As in `pip install jax[extra]`. It may hold {cuda_version}.
    plugin_module = ""  # The PJRT plugin that the extra installs.
    out_of_memory_messages: tuple[str, ...] = ()  # These two are searched for in test logs.
    error_messages: tuple[str, ...] = ()
    variable_prefixes: tuple[str, ...] = ()  # Of what its libraries obey, for reruns and reports.
    hidden_by = ""  # A variable that hides all its devices when it is empty.
    required_platform = ""  # If set, no other backend may use its devices.
    probe_command: tuple[str, ...] = ()  # Run at a job's start, and after each failure.
    reset_command: tuple[str, ...] = ()  # Run on a device that fails its health check.
    one_or_all = False  # Whether a lease of several devices must take all of them.
    remote_select_command = ""  # Shell commands that restrict a remote test to the devices in $ids.
    remote_test_flags: tuple[str, ...] = ()  # For Bazel, when tests run on remote workers.

    @abstractmethod
    def is_installed(self, config: Config) -> bool:
        """Whether JAXCI_ACCELERATOR=auto should choose this vendor."""

    @abstractmethod
    def discover(self, config: Config) -> Inventory:
        """Lists the devices that the environment leaves visible, or raises MachineError."""

    @abstractmethod
    def visibility_variables(self, count: int) -> dict[str, str | None]:
        """The variables that restrict a process to `count` devices. None unsets one.

        In a value, {selectors} becomes the selectors of the leased devices, comma-separated,
        and {inherited} becomes the variable's previous value.
        """

    def test_variables(self, config: Config) -> list[str]:
        """The variables that Bazel has to pass on to tests for this backend to start."""
        return []

    def fault(self, config: Config, device: Device) -> str | None:
        """What is wrong with a device, or None if it looks healthy."""
        return None

    def incompatibilities(self, config: Config, inventory: Inventory) -> Iterator[tuple[str, str]]:
        """Why JAX cannot use this driver or these devices, each with advice, for `jaxci doctor`."""
        yield from ()

    @property
    def platform(self) -> str:
        """The name of the backend in JAX_PLATFORMS."""
        return self.accelerator.value

    def visibility(self, count: int) -> Visibility:
        """All that the launcher needs in order to restrict a process to `count` devices."""
        return Visibility(self.accelerator.value, self.platform, self.visibility_variables(count))
