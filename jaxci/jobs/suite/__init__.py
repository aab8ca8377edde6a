"""`jaxci suite`: a pytest suite against a backend."""
