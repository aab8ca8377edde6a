"""Reports. They only read a run."""
