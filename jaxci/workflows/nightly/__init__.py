"""`jaxci nightly`: runs the steps in jaxci.toml, and compares them with the last night's."""
