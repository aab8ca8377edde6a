"""`jaxci suite`: a pytest suite against a backend, in workers that may crash or hang."""
