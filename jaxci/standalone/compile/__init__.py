"""Compiles programs for a GPU that is not there. `jaxci compile` and `compile_test` share it."""
