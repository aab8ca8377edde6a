"""`jaxci test`: Bazel tests on leased devices."""
