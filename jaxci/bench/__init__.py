"""Benchmarks: taking samples, comparing them, and their history."""
