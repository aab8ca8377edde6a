"""Runs one command as the ranks of a multi-process JAX program, inside one lease.

    launcher -> monitor -> rank runner -> rank 0, rank 1, ...

The runner is the leased command, so the monitor cleans up after it as after any other. Only a
lease with ranks imports this package, which may therefore use all of the standard library.
"""
