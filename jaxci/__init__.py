"""A Bazel-driven build and test harness for JAX and XLA."""

__version__ = "0.1.0"
