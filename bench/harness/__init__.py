"""Benchmarks of jaxci itself, each against a peer in the same run. See docs/performance.md."""
