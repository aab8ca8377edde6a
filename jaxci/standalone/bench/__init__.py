"""A directory for PYTHONPATH that lets jaxci drive an unmodified Google Benchmark program."""
