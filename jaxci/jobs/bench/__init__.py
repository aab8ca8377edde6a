"""The jobs of `jaxci bench`."""
