"""`jaxci bisect`: finds the commit or release with which a job began to fail."""
