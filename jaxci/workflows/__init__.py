"""Commands that combine jobs, or that work across features."""
