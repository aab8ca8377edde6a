"""The StableHLO programs of a suite's tests: which operations work, and what makes one fail."""
