"""Typed settings: `JAXCI_*` variables and `jaxci.toml`."""
