"""`jaxci xla`: building XLA, and checking or changing the pin and its patches."""
