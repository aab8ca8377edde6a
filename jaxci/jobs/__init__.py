"""Jobs: a pure plan, then its execution."""
