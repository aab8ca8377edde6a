"""Code that runs where jaxci is not installed. It imports nothing from the package.

The launcher starts once per test, so its modules import only what the interpreter has
built in: `posix` for `os`, `_signal` for `signal`, and neither `typing` nor `json`.
"""
