"""Rejects an environment in which JAX would ignore the accelerator and use the CPU."""

from collections.abc import Mapping

from jaxci.errors import UsageError
from jaxci.model import Accelerator


def require_no_cpu_override(variables: Mapping[str, str], accelerator: Accelerator) -> None:
    if accelerator is Accelerator.SIMULATED or variables.get("JAXCI_REQUIRE_PLATFORM") == "0":
        return
    if variables.get("JAX_PLATFORMS", "").partition(",")[0].strip() == "cpu":
        raise UsageError(
            f"JAX_PLATFORMS is cpu, so nothing would run on the {accelerator} devices.",
            "Unset it, or set JAXCI_ACCELERATOR=simulated to use the CPU on purpose.",
        )
