"""`jaxci compile`: XLA:GPU checks on a machine that has no GPU."""
