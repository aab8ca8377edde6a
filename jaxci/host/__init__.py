"""This machine: processes, files, the cache and git."""
