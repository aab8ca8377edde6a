"""Rejects an environment in which JAX would ignore the accelerator."""

from collections.abc import Mapping

from jaxci.errors import UsageError
from jaxci.model import Accelerator, Inventory


def require_no_platform_override(variables: Mapping[str, str], inventory: Inventory) -> None:
    accelerator = inventory.accelerator
    if accelerator is Accelerator.SIMULATED or variables.get("JAXCI_REQUIRE_PLATFORM") == "0":
        return
    for name in ("JAX_PLATFORMS", "JAX_DEFAULT_DEVICE"):
        chosen = variables.get(name, "").partition(",")[0].strip()
        if chosen and not inventory.counts(chosen):
            raise UsageError(
                f"{name} is {chosen}, so nothing would run on the {accelerator} devices.",
                "Unset it, or set JAXCI_ACCELERATOR=simulated to use the CPU on purpose.",
            )
