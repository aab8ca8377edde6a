"""The jobs of `jaxci wheel`."""
