"""`jaxci nightly`."""
