"""GitHub: its API, its events, and the runner that reads our output."""
