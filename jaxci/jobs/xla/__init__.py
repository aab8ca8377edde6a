"""The jobs of `jaxci xla`, and making Bazel use the XLA that was named."""
