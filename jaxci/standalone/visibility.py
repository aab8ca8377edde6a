"""Builds the environment that restricts a process to its leased devices."""


class Visibility:
    """A vendor's variables as plain data, since the launcher cannot import the vendor's module.

    `Vendor.visibility_variables` describes `variables`. `platform` is JAX's name for the backend.
    """

    def __init__(self, accelerator: str, platform: str, variables: dict[str, str | None]) -> None:
        self.accelerator = accelerator
        self.platform = platform
        self.variables = variables

    def fields(self) -> tuple[str, str, dict[str, str | None]]:
        return self.accelerator, self.platform, self.variables

    def apply(
        self, environment: dict[str, str], ids: list[str], selectors: list[str], alone: bool
    ) -> dict[str, str]:
        """Returns a copy of `environment` for a process that may use only these devices.

        `selectors` name the devices to the vendor's runtime. `alone` says that no other process
        uses their memory.
        """
        result = dict(environment)
        result["JAXCI_ACCELERATOR"] = self.accelerator
        result["JAXCI_ACCELERATOR_COUNT"] = str(len(ids))
        result["JAXCI_LEASED_DEVICES"] = ",".join(ids)
        if not alone:
            result["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        for name, template in self.variables.items():
            if template is None:
                result.pop(name, None)
            else:
                value = template.replace("{selectors}", ",".join(selectors))
                result[name] = value.replace("{inherited}", result.get(name, "")).strip()
        is_default = result.get("JAX_PLATFORMS", "") in ("", f"{self.platform},cpu")
        if is_default and result.get("JAXCI_REQUIRE_PLATFORM") != "0":
            result.update(self.platform_variables())
        return result

    def platform_variables(self) -> dict[str, str]:
        """The variables that make JAX fail if it cannot use the platform."""
        if self.platform == "cpu":
            return {"JAX_PLATFORMS": "cpu"}
        # Host callbacks need the CPU backend as well. Listing it lets JAX fall back to it in
        # silence, unless the default platform is named too.
        return {"JAX_PLATFORMS": f"{self.platform},cpu", "JAX_PLATFORM_NAME": self.platform}
