"""`jaxci matrix`: one job on each combination of jax, Python, XLA and variables."""
